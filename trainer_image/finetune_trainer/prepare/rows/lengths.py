"""How many tokens a row may have, and what becomes of one that has more."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.spec.dataset import SEQUENCE_TOKENS
from finetune_trainer.data.dropped_rows import Drop, DropReport
from finetune_trainer.data.errors import bad
from finetune_trainer.data.tokens.encoding import Encoded
from finetune_trainer.models.loading.config import load_config

NO_LIMIT = 2**31 - 1
_ROWS_FOR_EACH_TOO_LONG = 100
# What configs call the number of positions. Most classes map their own name to the first.
_POSITIONS = ("max_position_embeddings", "max_seq_len", "max_target_positions", "seq_length")


def positions_of(config: Any) -> int:
    """The most tokens that a model takes."""
    given = (getattr(config.get_text_config(), name, None) for name in _POSITIONS)
    return next((each for each in given if isinstance(each, int) and 0 < each < NO_LIMIT), NO_LIMIT)


def longest_row_allowed(job: JobFile, model_folder: Path) -> int:
    """The least of dataset.maxLength, what the model takes, and what the devices hold. A completion is not counted."""
    spec, has_config = job.spec, (model_folder / "config.json").exists()
    positions = positions_of(load_config(spec, model_folder)) if has_config else NO_LIMIT
    completion = spec.sampled_tokens
    if completion >= positions:
        message = f"{spec.method}.maxCompletionLength is {completion}, but the model takes {positions} tokens"
        raise JobError(Reason.INVALID_SPEC, f"{message}, prompt included. Lower it.")
    return min(spec.dataset.max_length or job.row_limit or NO_LIMIT, positions - completion)


@dataclass(frozen=True)
class LengthRule:
    """What becomes of long rows. With dataset.maxLength they are cut; without it, over 1% of them fail the job."""

    spec: JobSpec
    longest_allowed: int
    is_device_limit: bool = False  # whether that limit is the devices', and not the model's

    @property
    def cuts(self) -> bool:
        return self.spec.dataset.max_length is not None

    @property
    def sequence_tokens(self) -> int:
        """The length of a packed sequence, and of a chunk of a long plain text."""
        return self.longest_allowed if self.cuts else min(self.longest_allowed, SEQUENCE_TOKENS)

    @property
    def cure(self) -> str:
        """What the user can do about rows that are too long, without a full stop."""
        holder, spec = "the devices hold" if self.is_device_limit else "the model takes", self.spec
        if spec.sampled_tokens:
            return (
                f"That is all that {holder} beside a completion. Lower {spec.method}.maxCompletionLength, or set "
                f"dataset.maxLength to {self.longest_allowed} to leave out every longer prompt"
            )
        return (
            f"That is all that {holder}. Shorten them, or set dataset.maxLength to {self.longest_allowed} to cut them"
            ", which drops a row whose answer begins later"
        )

    def applied_to(self, batch: list[Encoded]) -> list[Encoded]:
        """Unless rows may be cut, those that the encoder had to cut are dropped."""
        if self.cuts:
            return batch
        return [replace(row, dropped=Drop.TOO_LONG) if row.is_over_length else row for row in batch]

    def refuse_too_many(self, drops: DropReport, kept_rows: int, *, has_images: bool) -> None:
        too_long = drops.dropped[Drop.TOO_LONG]
        if too_long > (kept_rows + too_long) // _ROWS_FOR_EACH_TOO_LONG:
            raise bad(
                f"dataset: no row is cut unasked, and at most 1% are dropped, but {too_long:,} of the "
                f"{kept_rows + too_long:,} rows {'has' if too_long == 1 else 'have'} more than "
                f"{self.longest_allowed:,} tokens: {drops.named(Drop.TOO_LONG)}. {self.cure}."
                + " dataset.maxImagePixels makes images take fewer tokens."
                * has_images
            )

    def lowest_limit(self, lengths: NDArray[np.int32], too_long: int) -> int:
        """The least limit that drops 1% at most, counting the `too_long` rows that are dropped already."""
        may_go = (len(lengths) + too_long) // _ROWS_FOR_EACH_TOO_LONG - too_long
        return int(np.sort(lengths)[-1 - may_go])
