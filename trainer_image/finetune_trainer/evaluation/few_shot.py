"""The prompts of the prompted model: the base, told the class labels and shown some training rows."""

from collections import Counter
from collections.abc import Iterator

from finetune_api.base import Json
from finetune_api.spec.evaluation import Prompted
from finetune_api.spec.metrics import JSON_FIELD
from finetune_trainer.generation.generator import Generator
from finetune_trainer.generation.prompts import Prompt, PromptTokenizer
from finetune_trainer.run.questions import Question
from finetune_trainer.run.records import RunRecord
from finetune_trainer.run.task import Classes
from finetune_trainer.scoring.classes import expected_labels, main_metrics
from finetune_trainer.scoring.suspects import conflicts

_USUAL_MOST_TOKENS = 4096


def most_prompted_tokens(record: RunRecord, generator: Generator, new_tokens: int) -> int:
    """The longest prompt with examples. The plan has counted on no much longer rows than the run's own."""
    return min(max(_USUAL_MOST_TOKENS, 2 * record.facts.longest_row), generator.room_before(new_tokens))


def choose_examples(sample: list[Question], classes: Classes, count: int) -> list[Question]:
    """One of each class before a second of any, no two that are copies, and none whose copies disagree."""
    metrics, seen, ranked = main_metrics(classes), Counter[object](), []
    used = {rows[0].copies for each in conflicts(sample, classes) for rows in each.by_answer.values()}
    answered = [each for each in sample if (each.expected or each.expected_calls) and not each.answer_start]
    for each in sorted(answered, key=lambda each: each.rank):
        if each.copies not in used:
            used.add(each.copies)
            seen[label := expected_labels(each).get(metrics[0]) if metrics else None] += 1
            ranked.append((seen[label], each))
    return [each for _, each in sorted(ranked, key=lambda each: each[0])][:count] or answered[:count]


class FewShotPrompts:
    """Puts examples before a question, as many as leave its answer room. `system_prompt` is the dataset's."""

    def __init__(
        self,
        prompts: PromptTokenizer,
        examples: list[Question],
        classes: Classes,
        settings: Prompted,
        system_prompt: str | None,
    ) -> None:
        self._prompts, self._examples, self._settings, self._system = prompts, examples, settings, system_prompt
        self._labels = " ".join(_label_sentences(classes))
        self.fewest_shown = len(examples)

    def of(self, question: Question, most_tokens: int) -> Prompt:
        for count in range(len(self._examples), -1, -1):
            prompt = self._with(self._examples[:count], question)
            if len(prompt.ids) <= most_tokens:
                break
        self.fewest_shown = min(self.fewest_shown, count)
        return prompt

    def _with(self, examples: list[Question], question: Question) -> Prompt:
        own_system, turns = _turns_of(question)
        system = "\n\n".join(filter(None, (self._settings.system_prompt, own_system, self._labels)))
        if self._system and not (self._settings.system_prompt or own_system):
            system = f"{self._system}\n\n{system}".strip()
        changes: Json = {"system": system or None}
        if isinstance(question.prompt, str) and not self._prompts.renderer.pairs_as_chat:
            # An example ends as a training row does, so that the model learns from it where to stop.
            end = self._prompts.tokenizer.eos_token or "\n\n"
            shown = "".join(f"{each.plain_prompt or each.last_turn}{each.expected}{end}" for each in examples)
            changes["plain_prompt"] = shown + (question.plain_prompt or question.prompt)
        else:
            shown_turns = [turn for each in examples for turn in (*_turns_of(each)[1], _answer_of(each))]
            changes["prompt"] = [*shown_turns, *turns]
        return self._prompts.from_question(question.model_copy(update=changes))


def _label_sentences(classes: Classes) -> Iterator[str]:
    for metric in main_metrics(classes):
        labels = ", ".join(sorted(each.label for each in classes[metric] if each.trained))
        if labels and metric.startswith(JSON_FIELD):
            yield f'Answer in JSON, where "{metric.removeprefix(JSON_FIELD)}" is one of: {labels}.'
        elif labels and metric == "exactMatch":
            yield f"Answer with only one of: {labels}."


def _turns_of(question: Question) -> tuple[str | None, list[Json]]:
    """Its own system prompt, and its other turns."""
    if isinstance(question.prompt, str):
        return question.system, [{"role": "user", "content": question.prompt}]
    first, *rest = question.prompt
    if first["role"] == "system" and rest:
        return "\n\n".join(dict.fromkeys(filter(None, (question.system, first["content"])))), rest
    return question.system, question.prompt


def _answer_of(example: Question) -> Json:
    calls = [{"type": "function", "function": each} for each in example.expected_calls]
    return {"role": "assistant", "content": example.expected or ""} | ({"tool_calls": calls} if calls else {})
