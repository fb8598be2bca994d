"""Group relative policy optimization, which learns from rewards for answers of the model's own."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa

from finetune_api.base import Json
from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_trainer.data.formats.prompt_reader import PromptReader
from finetune_trainer.data.tokens.token_files import TRAIN_FILE, read_batches
from finetune_trainer.methods import Method
from finetune_trainer.methods.grpo.encoder import PromptEncoder
from finetune_trainer.run.code_files import keep_rewards, read_rewards, rewards_fingerprint
from finetune_trainer.scoring.user_functions import UserFunction, load_rewards

_COMPLETION = "This is a test."


class Grpo(Method):
    reader, encoder, columns = PromptReader, PromptEncoder, {"for_rewards": pa.large_string()}

    def __init__(self, spec: JobSpec) -> None:
        super().__init__(spec)
        assert spec.grpo
        self.settings = spec.grpo
        self._rewards: list[UserFunction] = []

    def trl_arguments(self) -> Json:
        return {
            "num_generations": self.settings.num_generations,
            "max_completion_length": self.settings.max_completion_length,
            "reward_weights": [each.weight for each in self.settings.rewards],
            "trust_remote_code": self.spec.model.trust_remote_code,  # for the reference model, if beta asks for one
        }

    def keep_files(self, job: JobFile, prepared: Path) -> str | None:
        files = read_rewards(job)
        keep_rewards(files, prepared)
        self._rewards = load_rewards(self.settings, prepared)
        return rewards_fingerprint(files)

    def try_settings(self, tokenizer: Any, added_ids: list[int], scratch: Path) -> None:
        if not (extra_args := self.spec.training.extra_args):
            return
        if added_ids and not self.spec.lora and (beta := extra_args.get("beta")):
            raise JobError(
                Reason.INVALID_SPEC,
                f"training.extraArgs.beta is {beta}, but model.uri, its reference, lacks the tokens that are added. "
                "Add them in an sft job first, or set lora.",
            )
        from finetune_trainer.methods.trl_config import try_trainer

        try_trainer(
            self.spec,
            tokenizer,
            scratch,
            row={"prompt": "a"},
            config={"max_completion_length": 2, "reward_weights": None, "beta": 0},
            fields="training.extraArgs",
            reward_funcs=lambda completions, **_: list(map(len, completions)),
        )

    def try_rows(self, encoder: Any, prepared: Path, tokenizer: Any) -> list[str]:
        """Scores one group: the first prompt, with a made-up completion."""
        from transformers import TrainerState

        columns, count = sorted(encoder.columns), self.settings.num_generations
        row = json.loads(next(read_batches(prepared / TRAIN_FILE))["for_rewards"][0].as_py())
        completion = _COMPLETION if isinstance(row["prompt"], str) else [{"role": "assistant", "content": _COMPLETION}]
        for reward in self._rewards:
            reward.columns = columns
            reward.check_parameters()
            try:
                reward(
                    prompts=[row["prompt"]] * count,
                    completions=[completion] * count,
                    completion_ids=[tokenizer.encode(_COMPLETION, add_special_tokens=False)] * count,
                    columns=[row["columns"]] * count,
                    trainer_state=TrainerState(max_steps=1),
                    log_extra=lambda *_, **__: None,
                    log_metric=lambda *_, **__: None,
                )
            except JobError as error:
                form = "text" if isinstance(completion, str) else "a list of messages"
                message = f"{error.message} It was tried on the first row, with each completion as {form}."
                raise JobError(Reason.INVALID_REWARD, message) from error
        return columns


METHOD = Grpo
