"""Group relative policy optimization, which learns from rewards for answers of the model's own."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from finetune_api.base import Json
from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.data.formats.examples import Prompt, as_chat, before_the_answer
from finetune_trainer.data.formats.prompt_reader import PromptReader
from finetune_trainer.data.tokens.token_files import TRAIN_FILE, read_batches
from finetune_trainer.generation.prompts import PromptTokenizer
from finetune_trainer.generation.tools import Tools
from finetune_trainer.methods import Method
from finetune_trainer.methods.grpo.encoder import RewardedPromptEncoder, question_in
from finetune_trainer.methods.grpo.scorer_rewards import ScorerReward
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.code_files import keep_rewards, read_rewards, rewards_fingerprint
from finetune_trainer.run.questions import Question
from finetune_trainer.scoring.user_functions import UserFunction, load_rewards

_COMPLETION = "This is a test."
_ROWS_FOR_A_JUDGE = 5


class Grpo(Method):
    reader, encoder, columns = PromptReader, RewardedPromptEncoder, {"for_rewards": pa.large_string()}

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

    def with_additions(self, job: JobFile, examples: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        """The tools, after any of the row's own."""
        if not self.settings.tools:
            return examples
        with Tools(self.settings, read_rewards(job)) as tools:
            schemas = tools.schemas()
        return ((where, _with_tools(each, schemas)) for where, each in examples)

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

    def check_rows(self, prepared: Path) -> list[JobWarning]:
        if not (scorers := [each for each in self._scorers() if not each.judge]):
            return []
        applies = np.array(
            [[each.of(row, Answer(text="")) is not None for each in scorers] for row in _questions(prepared)]
        )
        cure = "Name the answers' column in dataset.columns.completion, or use another reward."
        for scorer in itertools.compress(scorers, [not each.any() for each in applies.T]):
            problem = "applies to no row, since none has an answer of that kind to compare with"
            raise JobError(Reason.INVALID_REWARD, f"{scorer.field}: {scorer.__name__} {problem}. {cure}")
        if len(scorers) < len(self.settings.rewards) or not (count := int((~applies.any(axis=1)).sum())):
            return []
        message = (
            f"{count:,} of the {len(applies):,} training rows have no answer for grpo.rewards to compare with, so they "
            "take time and teach nothing. Answer them, remove them, or add a judge or a function."
        )
        return [warning(WarningReason.ROWS_NOT_REWARDED, message)]

    def try_rows(self, encoder: Any, prepared: Path, tokenizer: Any) -> list[str]:
        """Scores one group: the first prompt, with a made-up completion."""
        from transformers import TrainerState

        columns, count = sorted(encoder.columns), self.settings.num_generations
        row = json.loads(next(read_batches(prepared / TRAIN_FILE))["for_rewards"][0].as_py())
        is_text = isinstance(row["prompt"], str) and not self.settings.tools
        completion = _COMPLETION if is_text else [{"role": "assistant", "content": _COMPLETION}]
        self._try_judges(prepared)
        if self.settings.tools:
            self._try_tools(question_in(row), PromptTokenizer(tokenizer, self.spec.dataset), encoder)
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

    def _scorers(self) -> list[ScorerReward]:
        rewards = self.settings.rewards_by_field.items()
        return [ScorerReward(self.spec, field, each) for field, each in rewards if not each.function]

    def _try_judges(self, prepared: Path) -> None:
        for judge in filter(None, (each.judge for each in self._scorers())):
            judge.try_on(list(itertools.islice(_questions(prepared), _ROWS_FOR_A_JUDGE)))

    def _try_tools(self, question: Question, prompts: PromptTokenizer, encoder: Any) -> None:
        """A template that hides the tools, or calls that cannot be read, would train for hours and call nothing."""
        from finetune_trainer.generation.answers import AnswerParser
        from finetune_trainer.methods.grpo.rollouts import ReplyWriter

        name, ends = self.settings.tools[0].function, (prompts.tokenizer.eos_token_id, encoder.renderer.end_of_turn_id)
        stop_ids = [each for each in ends if each is not None]
        asked = Question(prompt=[{"role": "user", "content": "?"}], tools=question.tools)
        asked.expected_calls = [{"name": name, "arguments": {}}]
        is_shown = name in prompts.tokenizer.decode(prompts.from_question(asked).ids)
        if not (is_shown and AnswerParser(prompts, stop_ids).can_parse_calls(asked)):
            raise JobError(
                Reason.INVALID_SPEC,
                f"grpo.tools: the chat template of {self.spec.model.uri} shows no tools, or writes calls that cannot "
                "be read. Take another with tokenizer.chatTemplateFrom.",
            )
        ReplyWriter(prompts, stop_ids).tokens_of([{"role": "tool", "name": name, "content": _COMPLETION}])


def _questions(prepared: Path) -> Iterator[Question]:
    batches = read_batches(prepared / TRAIN_FILE)
    return (question_in(json.loads(each)) for batch in batches for each in batch["for_rewards"].to_pylist())


def _with_tools(prompt: Prompt, schemas: list[Json]) -> Prompt:
    names, chat = {each["function"]["name"] for each in schemas}, as_chat(prompt.question)
    own = [each for each in chat.tools or [] if each["function"].get("name") not in names]
    return replace(prompt, question=replace(chat, messages=before_the_answer(prompt)[0], tools=own + schemas))


METHOD = Grpo
