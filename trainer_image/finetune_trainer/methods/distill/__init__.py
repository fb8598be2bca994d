"""On-policy distillation, which learns a teacher's probabilities on answers of the model's own."""

from pathlib import Path
from typing import Any

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_trainer.data.formats.prompt_reader import PromptReader
from finetune_trainer.methods import Method
from finetune_trainer.methods.prompts import PromptEncoder


class Distill(Method):
    reader, encoder, can_use_own_logits = PromptReader, PromptEncoder, True

    def trl_arguments(self) -> Json:
        # TRL's reverse KL has almost no gradient for a token that the student all but rules out, so it can get stuck.
        return {"max_completion_length": self.spec.sampled_tokens, "beta": 0.0}

    def try_settings(self, tokenizer: Any, added_ids: list[int], scratch: Path) -> None:
        if self.spec.lora and "lm_head" in self.spec.lora.target_modules:
            message = "lora.targetModules has lm_head, which method distill cannot adapt. Move it to modulesToSave."
            raise JobError(Reason.INVALID_SPEC, message)
        if (temperature := self.spec.extra_args.get("temperature", 1)) <= 0:
            message = f"training.extraArgs.temperature is {temperature}, and method distill divides by it. Remove it."
            raise JobError(Reason.INVALID_SPEC, message)


METHOD = Distill
