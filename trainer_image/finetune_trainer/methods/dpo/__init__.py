"""Direct preference optimization, which learns to prefer one answer to another."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from finetune_api.base import Json
from finetune_api.spec import methods
from finetune_trainer.data.formats.preference_reader import PreferenceReader
from finetune_trainer.data.tokens.pairs import PairEncoder
from finetune_trainer.methods import Method


class Dpo(Method):
    reader, encoder, columns = PreferenceReader, PairEncoder, {"chosen_length": pa.int32()}

    @property
    def settings(self) -> methods.Dpo:
        return self.spec.dpo or methods.Dpo()

    def trl_arguments(self) -> Json:
        return {
            "beta": self.settings.beta,
            "loss_type": list(self.settings.loss_type),
            # Either this or an adapter keeps TRL from loading a reference model, and this makes it hash the weights.
            "precompute_ref_log_probs": not self.spec.lora,
        }

    def resolved_settings(self) -> Json:
        return {"dpo": self.settings.to_json()}

    def try_settings(self, tokenizer: Any, added_ids: list[int], scratch: Path) -> None:
        if self.spec.training.extra_args or self.spec.dpo:
            from finetune_trainer.methods.trl_config import tiny_model, try_trainer

            try_trainer(
                self.spec,
                tokenizer,
                scratch,
                row={"prompt": "a", "chosen": " b", "rejected": " c"},
                config={"precompute_ref_log_probs": False},
                fields="dpo.lossType or training.extraArgs" if self.spec.dpo else "training.extraArgs",
                ref_model=tiny_model(tokenizer),
            )


METHOD = Dpo
