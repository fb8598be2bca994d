"""Each eval row's loss, so that the eval loss has an interval, and a model of another run has one too."""

from typing import Any

import torch
from datasets import Dataset
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling
from trl.trainer.utils import add_fused_lm_head

from finetune_trainer.data.images.image_file import ImageReader
from finetune_trainer.data.micro_batches import FILLER, MicroBatcher
from finetune_trainer.data.tokens.encoding import IGNORED
from finetune_trainer.data.tokens.token_files import EVAL_FILE, row_lengths
from finetune_trainer.generation.generator import Generator, on_device
from finetune_trainer.loop.batches import Rows
from finetune_trainer.loop.collators import WithImages
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.losses import can_keep_logits, learned_log_probs

_RUINED = 1e4  # for each token, in place of a loss that is not finite


def row_losses(context: Context, generator: Generator, *, needs_own_logits: bool) -> list[tuple[float, int]]:
    path, group, model = context.folder.prepared / EVAL_FILE, context.group, generator.model
    bare = model.get_base_model() if hasattr(model, "peft_config") else model
    whole_logits = (context.plan.whole_logits or needs_own_logits) and can_keep_logits(bare)
    if not whole_logits:
        add_fused_lm_head(bare)
    rows, collate = Rows(Dataset.from_file(str(path)), generator.stop_ids[0]), _collator(context, generator)
    share, ours = (
        MicroBatcher(group.rank, group.size, context.plan.micro_batch_size, padded=True),
        dict[int, tuple[float, int]](),
    )
    for batch in share.micro_batches(list(range(len(rows))), row_lengths(path)):
        context.stop_if_asked()
        inputs = on_device(collate([rows[index] for index in batch]), generator.device, model.dtype)
        with torch.no_grad():
            if whole_logits:
                log_probs = learned_log_probs(model, inputs)
            else:
                outputs = model(**inputs, fused_lm_head=True)
                log_probs = outputs.log_probs[outputs.label_mask]
        counts = (inputs["labels"][:, 1:] != IGNORED).sum(dim=1).tolist()
        losses = (-log_probs.float()).nan_to_num(_RUINED, _RUINED).split(counts)
        ours |= {index: (each.sum().item(), len(each)) for index, each in zip(batch, losses, strict=True)}
        context.channel.beat()
    found = {index: loss for each in group.gather(ours) for index, loss in each.items() if index != FILLER}
    return [found[index] for index in range(len(rows))]


def _collator(context: Context, generator: Generator) -> Any:
    collate = DataCollatorForLanguageModeling(generator.stop_ids[0])
    if generator.processor is None:
        return collate
    return WithImages(collate, generator.processor, ImageReader(context.folder.prepared), generator.is_split)
