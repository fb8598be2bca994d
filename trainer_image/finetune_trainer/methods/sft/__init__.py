"""Supervised fine-tuning, which learns given answers."""

from finetune_api.base import Json
from finetune_trainer.data.formats.example_reader import ExampleReader
from finetune_trainer.data.tokens.encoding import Encoder
from finetune_trainer.methods import Method


class Sft(Method):
    reader, encoder = ExampleReader, Encoder
    can_use_own_logits = True

    def trl_arguments(self) -> Json:
        """Prepare has tokenized and cut the rows."""
        return {"dataset_kwargs": {"skip_prepare_dataset": True}, "max_length": None}


METHOD = Sft
