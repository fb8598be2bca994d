"""Each eval row's loss, so that the eval loss has an interval, and a model of another run has one too."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import torch
from datasets import Dataset
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling
from trl.trainer.utils import add_fused_lm_head

from finetune_trainer.data.images.image_file import ImageReader
from finetune_trainer.data.micro_batches import MicroBatcher
from finetune_trainer.data.tokens.encoding import IGNORED
from finetune_trainer.data.tokens.token_files import row_lengths
from finetune_trainer.generation.answering import Ranks
from finetune_trainer.generation.generator import Generator
from finetune_trainer.loop.batches import Rows
from finetune_trainer.loop.collators import WithImages
from finetune_trainer.loop.losses import can_keep_logits, token_log_probs
from finetune_trainer.models.joined_rows import taking_joined_rows, without_padding
from finetune_trainer.models.structure import without_peft

_RUINED = 1e4  # for each token, in place of a loss that is not finite


def row_losses(
    generator: Generator,
    path: Path,
    images: ImageReader | None,
    group: Ranks,
    micro_batch_size: int,
    *,
    whole_logits: bool,
    before_batch: Callable[[], None],
) -> list[tuple[float, int]]:
    """For each row of a token file, its summed loss and its number of learned tokens. Every rank gets them all."""
    model, pad_id = generator.model, generator.stop_ids[0]
    whole_logits = whole_logits and can_keep_logits(without_peft(model))
    if not whole_logits:
        add_fused_lm_head(without_peft(model))
    rows, collate = Rows(Dataset.from_file(str(path)), pad_id), DataCollatorForLanguageModeling(pad_id)
    if generator.processor and images:
        collate = WithImages(collate, generator.processor, images, generator.is_sharded)
    batcher = MicroBatcher(group.rank, group.size, micro_batch_size, padded=True)
    attention = None if images else generator.joins_rows_with
    ours: dict[int, tuple[float, int]] = {}
    for batch in batcher.micro_batches(list(range(len(rows))), row_lengths(path)):
        before_batch()
        inputs = generator.to_device(collate([rows[index] for index in batch]))
        with torch.no_grad(), taking_joined_rows(without_peft(model), attention) if attention else nullcontext():
            given = without_padding(dict(inputs), share=True) if attention else inputs
            outputs = token_log_probs(model, given, whole_logits=whole_logits)
        counts = (inputs["labels"][:, 1:] != IGNORED).sum(dim=1).tolist()
        losses = (-outputs.log_probs[outputs.label_mask].float()).nan_to_num(_RUINED, _RUINED).split(counts)
        ours |= {index: (each.sum().item(), len(each)) for index, each in zip(batch, losses, strict=True)}
        generator.beat()
    found = {index: loss for each in group.gather(ours) for index, loss in each.items()}
    return [found[index] for index in range(len(rows))]
