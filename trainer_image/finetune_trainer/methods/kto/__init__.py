"""Kahneman-Tversky optimization, which learns from single answers that are marked good or bad."""

import logging
from pathlib import Path
from typing import Any

import pyarrow as pa

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import methods
from finetune_api.status.warnings import JobWarning
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.rating_reader import RatingReader
from finetune_trainer.data.tokens.ratings import GOOD_COLUMN, RatingEncoder, count_good_and_bad
from finetune_trainer.data.tokens.token_files import TRAIN_FILE
from finetune_trainer.methods import Method

logger = logging.getLogger(__name__)


class Kto(Method):
    reader, encoder, columns = RatingReader, RatingEncoder, {GOOD_COLUMN: pa.bool_()}

    @property
    def settings(self) -> methods.Kto:
        return self.spec.kto or methods.Kto()

    def trl_arguments(self) -> Json:
        # Either that or an adapter keeps TRL from loading a reference model.
        return {"beta": self.settings.beta, "precompute_ref_log_probs": not self.spec.lora}

    def resolved_settings(self) -> Json:
        return {"kto": self.settings.to_json()}

    def try_settings(self, tokenizer: Any, added_ids: list[int], scratch: Path) -> None:
        if (loss := self.spec.extra_args.get("loss_type", "kto")) not in ("kto", "apo_zero_unpaired"):
            message = f"training.extraArgs.loss_type is {loss}, and method kto has kto and apo_zero_unpaired. Name one."
            raise JobError(Reason.INVALID_SPEC, message)
        if self.spec.training.global_batch_size == 1:
            message = "training.globalBatchSize is 1, and method kto compares the rows of a step. Set 4 or more."
            raise JobError(Reason.INVALID_SPEC, message)

    def check_rows(self, prepared: Path) -> list[JobWarning]:
        good, others = count_good_and_bad(prepared / TRAIN_FILE)
        if not (good and others):
            cure = "Add bad ones, or use method sft" if good else "Add good ones"
            raise bad(
                f"dataset: all {good + others:,} training rows are marked {'good' if good else 'bad'}, and method kto "
                f"needs both kinds. {cure}."
            )
        logger.info(f"Of the training rows, {good:,} are marked good and {others:,} bad.")
        return []


METHOD = Kto
