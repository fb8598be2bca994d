"""What the model can do at this moment: its eval loss, and its answers to the sample prompts."""

import math
from typing import Any

import torch
from datasets import Dataset
from trl.models import unwrap_model_for_generation

from finetune_api.status.plan import GATHERED_PARAMETERS
from finetune_trainer.data.chat.answer_text import AnswerText
from finetune_trainer.data.tokens.token_files import EVAL_FILE, row_lengths
from finetune_trainer.generation.prompting import kept_prompting
from finetune_trainer.generation.samples import SAMPLE_TOKENS, sample_ids
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.errors import diverged
from finetune_trainer.loop.heartbeat import Heartbeat
from finetune_trainer.loop.trainer import ScheduledTrainer
from finetune_trainer.models.attention import with_stock_attention


def eval_loss(context: Context, trainer: ScheduledTrainer) -> float | None:
    """Over all rows, and so the same on any layout; None if no reward scored any. A stop does not wait for it."""
    path = context.folder.prepared / EVAL_FILE
    rows = trainer.rows(Dataset.from_file(str(path)))
    loss_sum, tokens = 0.0, 0
    for batch in trainer.begin_evaluation().micro_batches(list(range(len(rows))), row_lengths(path)):
        context.stop_if_asked()
        batch_loss, batch_tokens = trainer.summed_eval_loss([rows[index] for index in batch])
        loss_sum, tokens = loss_sum + batch_loss, tokens + batch_tokens
        context.channel.beat()
    losses, counts = context.group.gather_numbers(loss_sum, tokens)
    if not sum(counts):
        return None
    loss = sum(losses) / sum(counts)
    if not math.isfinite(loss):
        raise diverged(f"The eval loss is {loss}", trainer.state.global_step)
    return loss


def answers(context: Context, trainer: ScheduledTrainer) -> dict[str, str]:
    prompts = [sample.prompt for sample in context.spec.output.samples]
    if not prompts:
        return {}
    dataset = context.spec.dataset
    prompting = kept_prompting(context.folder.prepared, dataset, context.record)
    asked = {each: sample_ids(each, trainer.processing_class, dataset, prompting) for each in prompts}
    together = (
        context.plan.layout.shards_weights
    )  # the forward pass waits for every rank, even with the weights gathered
    split = together and context.record.facts.parameters > GATHERED_PARAMETERS
    with (
        with_stock_attention(trainer.model),
        unwrap_model_for_generation(
            trainer.model_wrapped,
            trainer.accelerator,
            gather_deepspeed3_params=not split,
            gradient_checkpointing_kwargs=trainer.args.activation_checkpointing_kwargs,
        ) as model,
    ):
        model.eval()

        def answer_all() -> dict[str, str]:
            return {prompt: _answer(context, trainer, model, ids, together=together) for prompt, ids in asked.items()}

        return answer_all() if together else context.group.from_leader(answer_all)


def _answer(context: Context, trainer: ScheduledTrainer, model: Any, ids: list[int], *, together: bool) -> str:
    tokenizer = trainer.processing_class
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**31
    ids = ids[-max(positions // 2, positions - SAMPLE_TOKENS) :]
    inputs = torch.tensor([ids], device=trainer.args.device)
    with torch.no_grad(), trainer.accelerator.autocast():
        output = model.generate(
            input_ids=inputs,
            attention_mask=torch.ones_like(inputs),
            max_new_tokens=min(SAMPLE_TOKENS, positions - len(ids)),
            do_sample=False,
            use_cache=True,
            synced_gpus=together,
            stopping_criteria=[Heartbeat(context.channel.beat)],
        )
    return AnswerText(tokenizer, context.record.tokenizer.stop_ids).decode(output[0, len(ids) :].tolist()).strip()
