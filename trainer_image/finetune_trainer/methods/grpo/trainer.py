"""GRPO's trainer. Each step samples its own completions, so a checkpoint is all that it needs."""

import copy
import itertools
import json
import math
import statistics
from collections import defaultdict
from typing import Any

import torch
from datasets import Dataset
from trl import GRPOTrainer

from finetune_api.base import Json
from finetune_api.spec.methods import Grpo
from finetune_trainer.data.chat.answer_text import AnswerText
from finetune_trainer.data.formats.split_answers import PREFIX
from finetune_trainer.data.micro_batches import FILLER, MicroBatcher
from finetune_trainer.generation.answers import AnswerParser
from finetune_trainer.generation.prompts import PromptTokenizer
from finetune_trainer.generation.tools import Tools
from finetune_trainer.loop.batches import Rows
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.sampling_trainer import SamplingTrainer
from finetune_trainer.methods.grpo.call_counter import CallCounter
from finetune_trainer.methods.grpo.encoder import question_in
from finetune_trainer.methods.grpo.rollouts import ReplyWriter, Rollout, RolloutSampler
from finetune_trainer.methods.grpo.scorer_rewards import Exchanges, ScorerReward
from finetune_trainer.models.joined_rows import shares_starts, without_padding
from finetune_trainer.models.structure import layers_of
from finetune_trainer.patches.trl import GrpoHooks
from finetune_trainer.run.questions import Question
from finetune_trainer.scoring.user_functions import load_rewards

_METRICS = {
    "reward": "reward",
    "rewardStd": "reward_std",
    "completionLength": "completions/mean_length",
    "cutCompletions": "completions/clipped_ratio",
    "entropy": "entropy",
    "kl": "kl",
}
_TIED_WITHIN = 1e-8


class _Prompts(Rows):
    def __getitem__(self, index: int) -> Any:
        row = self._dataset[max(index, 0)]  # a filler, too, must be a row that the rewards can take
        return json.loads(row["for_rewards"]) | {"input_ids": row["input_ids"], "is_filler": index == FILLER}


class GrpoTrainer(SamplingTrainer, GrpoHooks, GRPOTrainer):
    def __init__(self, context: Context, **arguments: Any) -> None:
        settings = context.spec.grpo
        assert settings
        super().__init__(context, reward_funcs=self._rewards(context), **arguments)
        self._rollouts: list[Rollout] = []  # of the completions that were sampled last
        reads_answers = settings.tools or not all(each.function for each in settings.rewards)
        self._sampler = self._rollout_sampler(settings) if reads_answers else None
        self._answer_text = AnswerText(self.processing_class, context.record.tokenizer.stop_ids)
        self._shares: defaultdict[str, list[float]] = defaultdict(list)  # each step's, since the metrics were taken
        self._calls = CallCounter(context.group, context.channel)
        self.eval_rewards: list[float] = []  # of this rank's completions that the latest evaluation scored
        # Scoring a step's completions with the reference may outlast stallSeconds.
        for layer in layers_of(self.model)[:1]:
            layer.register_forward_pre_hook(lambda *_: context.channel.beat())

    def _rewards(self, context: Context) -> list[Any]:
        def exchanges() -> Exchanges:
            return [(each.question, each.answer) for each in self._rollouts]

        assert context.spec.grpo
        functions = {each.field: each for each in load_rewards(context.spec.grpo, context.folder.prepared)}
        for function in functions.values():
            function.columns = context.record.reward_columns or []
        entries = context.spec.grpo.rewards_by_field.items()
        rewards = [
            functions.get(field) or ScorerReward(context.spec, field, each, exchanges) for field, each in entries
        ]
        names = [each.__name__ for each in rewards]
        for index, reward in enumerate(rewards):
            if names.count(reward.__name__) > 1:  # TRL logs each by its name
                reward.__name__ += f"_{index}"
        return rewards

    def _rollout_sampler(self, settings: Grpo) -> RolloutSampler:
        context, stop_ids = self._context, self._context.record.tokenizer.stop_ids
        # A copy, since the parser may give it a response template, which would change what TRL hands the functions.
        prompts = PromptTokenizer(copy.deepcopy(self.processing_class), context.spec.dataset)
        if context.record.tokenizer.chat:  # so that the renderer knows that the template is in use
            prompts.from_question(Question(prompt=[{"role": "user", "content": "?"}]))
        return RolloutSampler(
            AnswerParser(prompts, stop_ids),
            ReplyWriter(prompts, stop_ids),
            Tools.of_run(settings, context.folder.prepared, context.channel.beat) if settings.tools else None,
            settings.max_completion_length,
            on_any_rank=lambda is_so: any(context.group.gather(is_so)),
        )

    def rows(self, dataset: Dataset) -> Rows:
        return _Prompts(dataset, self.processing_class.pad_token_id)

    def micro_batches_of(self, step: int) -> list[list[int]]:
        """TRL takes a rank's whole part of a step with each micro batch, and splits it once it has the completions."""
        context, schedule = self._context, self._context.schedule
        # Every rank needs as many completions, so an epoch's last step is filled up from its first.
        first = schedule.rows_of(step - (step - 1) % schedule.steps_per_epoch)
        rows = itertools.islice(
            itertools.chain(schedule.rows_of(step), itertools.cycle(first)), schedule.global_batch_size
        )
        whole = [row for row in rows for _ in range(self.num_generations)]
        size = len(whole) // context.group.size
        return [whole[context.group.rank * size :][:size]] * context.plan.gradient_accumulation

    def sample_completions(self, prompts: list[list[int]]) -> list[list[int]]:
        is_training = self.model.training
        with self.sampling() as sample:
            if self._sampler is None:
                return sample(prompts, self.generation_config.max_new_tokens)
            self._rollouts = [Rollout(_question_of(row), row["input_ids"]) for row in self.sampled_rows]
            self._sampler.run(self._rollouts, sample)
        if self._sampler.tools and is_training:
            for name, share in self._calls.count(self._rollouts).items():
                self._shares[name].append(share)
        return [each.ids for each in self._rollouts]

    def with_tool_turns(self, completions: list[Any]) -> tuple[list[Any], list[list[int]] | None]:
        if not (self._sampler and self._sampler.tools):
            return completions, None
        return [each.messages for each in self._rollouts], [each.is_the_models for each in self._rollouts]

    def keeps_groups_together(self) -> bool:
        return self._context.plan.padding_free

    def model_inputs(self, model: Any, padded: dict[str, Any], completion_columns: int) -> dict[str, Any]:
        if not self._context.plan.padding_free or model is self.ref_model:  # which has no transforms
            return padded
        # The prompt's last token predicts the completion's first.
        return without_padding(padded, share=shares_starts(self.bare_model), last_columns=completion_columns + 1)

    def completion_for_rewards(self, row: Json, completion: Any, ids: list[int]) -> Any:
        """The whole answer: with the start that the prompt gave it, and with special tokens of its own."""
        if self._sampler and self._sampler.tools:
            return completion
        if (start := row.get("answer_start")) is None:  # an earlier release prepared the run, whose rewards must stay
            return completion
        text = self._answer_text.continued(start, ids)
        if isinstance(completion, str):
            return text
        is_parsed = completion[0].keys() - {"role", "content"}  # into its reasoning, its calls and the rest
        return completion if is_parsed else [{"role": "assistant", "content": text}]

    def after_scoring(self, scores: torch.Tensor) -> None:
        counts = self.reward_weights != 0  # a function of weight 0 is only watched, and gives no reward
        if not counts.all():
            scores[scores.cpu()[:, counts].isnan().all(dim=1).to(scores.device)] = math.nan
        if self.model.training:
            for name, share in _shares_of(self._summed(scores).view(-1, self.num_generations)).items():
                self._shares[name].append(share)

    def _summed(self, scores: torch.Tensor) -> torch.Tensor:
        """Each completion's reward, or NaN if no function gave it one."""
        scores = scores.cpu()
        return (scores * self.reward_weights).nansum(dim=1).masked_fill(scores.isnan().all(dim=1), math.nan)

    def begin_evaluation(self) -> MicroBatcher:
        self.eval_rewards = []
        return super().begin_evaluation()

    def summed_eval_loss(self, rows: list[Any]) -> tuple[float, int]:
        """GRPO's own loss says nothing of a model, so this is the reward of one completion for each prompt, negated."""
        self.model_to_evaluate()
        size, count = self.rows_per_device, sum(not row["is_filler"] for row in rows)
        equal_share = list(itertools.islice(itertools.cycle(rows), size))  # TRL gathers every rank's
        rewards = self._summed(self.sample_and_score(equal_share))[self._context.group.rank * size :][:count]
        scored = rewards[~rewards.isnan()]
        self.eval_rewards += scored.tolist()
        return -scored.sum().item(), len(scored)

    def eval_loss_error(self) -> float | None:
        rewards = [each for of_a_rank in self._context.group.gather(self.eval_rewards) for each in of_a_rank]
        return statistics.stdev(rewards) / math.sqrt(len(rewards)) if len(rewards) > 1 else None

    def tokens_of(self, step: int) -> int:
        return int(self.state.num_input_tokens_seen - self.tokens_before_sampling)

    def take_metrics(self) -> dict[str, float]:
        theirs = self.take_trl_metrics()
        keys = _METRICS | {f"rewards/{name}": f"rewards/{name}/mean" for name in self.reward_func_names}
        values = {name: theirs[key] for name, key in keys.items()} | self._shares
        self._shares = defaultdict(list)
        # A step in which a reward was None for every completion has no figure for it.
        finite = {name: list(filter(math.isfinite, each)) for name, each in values.items()}
        return {name: statistics.fmean(each) for name, each in finite.items() if each}


def _question_of(row: Json) -> Question:
    """With any start of the answer that the prompt has, which a scorer must see too."""
    question = question_in(row)
    if start := row.get("answer_start"):
        turns = [{"role": "user", "content": question.prompt}] if isinstance(question.prompt, str) else question.prompt
        question.prompt = [*turns, {"role": "assistant", "content": start, PREFIX: True}]
    return question


def _shares_of(rewards: torch.Tensor) -> dict[str, float]:
    """`rewards` has a row for each prompt. A group with fewer than two rewards teaches nothing, as a tied one."""
    scored = ~rewards.isnan()
    highest, lowest = rewards.where(scored, -math.inf).amax(dim=1), rewards.where(scored, math.inf).amin(dim=1)
    is_tied = highest - lowest <= _TIED_WITHIN
    return {"tiedGroups": is_tied.float().mean().item(), "unscoredCompletions": (~scored).float().mean().item()}


TRAINER = GrpoTrainer
