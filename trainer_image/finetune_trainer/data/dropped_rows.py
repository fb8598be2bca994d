"""Counts the rows that are dropped or cut on their way to tokens, and words the warnings about them."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum

from finetune_api.status.warnings import JobWarning, WarningReason, warning


class Drop(Enum):
    """Why a row is left out, and the cure. {} is the most tokens that a row may have."""

    MARKED_BAD = (
        "a label that marks a bad answer",
        "Method kto learns from those too. If it means something else, rename that column",
    )
    NOT_RATED = "no label", "Method kto learns only from answers that are marked good or bad"
    EMPTY_TEXT = "an empty text", ""
    EMPTY_PROMPT = "an empty prompt", "To train on answers that have no prompt, set dataset.lossOn to all"
    EMPTY_ANSWER = "no answer", ""
    TEACHER_REFUSED = "a prompt that the teacher refused", "The log has its reason"
    TEACHER_CUT = "a reply that the teacher had not ended", "Raise dataset.teacher.maxTokens, or its server's context"
    TEACHER_SILENT = "an empty reply of the teacher", "Check dataset.teacher.systemPrompt"
    TEACHER_BAD_CALL = "a tool call of the teacher whose arguments are no JSON object", "Check the row's tools"
    ALL_WEIGHTS_ZERO = "a weight of 0 on every answer", ""
    NO_SHARED_PROMPT = "no prompt, and two texts that differ from the start", "Name the prompt in dataset.columns"
    SAME_ANSWERS = "the same tokens for chosen and rejected", ""
    SAME_UNTIL_CUT = "the same tokens for chosen and rejected within the first {}", "Raise dataset.maxLength"
    ANSWER_CUT_OFF = (
        "nothing to learn within the first {} tokens",
        "Shorten the prompt, or raise dataset.maxLength if the model takes more",
    )
    IMAGES_TOO_LONG = (
        "images and a prompt that fill the first {} tokens",
        "Set dataset.maxImagePixels, or raise dataset.maxLength if the model takes more",
    )
    PROMPT_TOO_LONG = (
        "a prompt of over {} tokens",
        "Lower the method's maxCompletionLength, or raise dataset.maxLength if the model takes more",
    )
    TEMPLATE_TOKENS = (
        "a token of the chat template in its text",
        "Remove it, or for prompts and completions that are formatted already, set dataset.template to plain",
    )
    TOO_LONG = "more than {} tokens", ""  # where maxLength is unset. Its cure depends on whose limit that is


# The other causes lose nothing that was meant to be learned, or follow from a maxLength that the user has set.
_FAULTS = (
    Drop.EMPTY_PROMPT,
    Drop.EMPTY_ANSWER,
    Drop.TEACHER_REFUSED,
    Drop.TEACHER_CUT,
    Drop.TEACHER_SILENT,
    Drop.TEACHER_BAD_CALL,
    Drop.NO_SHARED_PROMPT,
    Drop.SAME_ANSWERS,
    Drop.SAME_UNTIL_CUT,
    Drop.TOO_LONG,
    Drop.TEMPLATE_TOKENS,
)
_NAMED_IN_A_MESSAGE, _NAMED_IN_THE_LOG = 3, 1000


@dataclass
class DropReport:
    """The counts of dropped and cut rows, each with the first such row, for a message to name."""

    max_length: int
    cure_for_length: str = ""
    dropped: Counter[Drop] = field(default_factory=Counter)
    too_long: list[str] = field(default_factory=list)  # where the first rows of Drop.TOO_LONG are
    cut: int = 0
    over_length: int = 0  # rows with more than max_length tokens, whether they were cut or dropped
    _first: dict[object, str] = field(default_factory=dict)

    def note(self, where: str, dropped: Drop | None, *, is_cut: bool, template_token: str | None) -> None:
        where = where.partition("uri: ")[2] or where  # the file says enough
        self.over_length += is_cut or dropped in (Drop.PROMPT_TOO_LONG, Drop.TOO_LONG)
        if dropped is Drop.TOO_LONG and len(self.too_long) < _NAMED_IN_THE_LOG:
            self.too_long.append(where)
        if dropped:
            self.dropped[dropped] += 1
            self._first.setdefault(
                dropped, f"{template_token} in {where}" if dropped is Drop.TEMPLATE_TOKENS else where
            )
            return
        if is_cut:
            self.cut += 1
            self._first.setdefault(WarningReason.ROWS_CUT, where)

    def add(self, other: "DropReport") -> None:
        self.dropped += other.dropped
        self.too_long += other.too_long
        self.cut += other.cut
        self.over_length += other.over_length
        self._first = other._first | self._first  # noqa: SLF001

    @property
    def faulty(self) -> int:
        """The dropped rows that were meant to be learned."""
        return sum(self.dropped[each] for each in _FAULTS)

    def named(self, drop: Drop) -> str:
        """Names the first rows that were dropped for that cause, as many as a message has room for."""
        if drop is not Drop.TOO_LONG:
            return f"first {self._first[drop]}"
        names = self.too_long[:_NAMED_IN_A_MESSAGE]
        more = self.dropped[drop] - len(names)
        return ", ".join(names) + f" and {more:,} more that the log names" * bool(more)

    def describe_dropped(self) -> str:
        sentences = []
        for drop, count in self.dropped.most_common():
            cause, cure = drop.value
            cure = self.cure_for_length if drop is Drop.TOO_LONG else cure
            sentences += [f"{count:,} with {cause.format(self.max_length)}, {self.named(drop)}", cure]
        return " ".join(f"{each}." for each in sentences if each)

    def warnings(self) -> list[JobWarning]:
        found = []
        if self.dropped:
            message = f"Left out {counted_rows(self.dropped.total())}: {self.describe_dropped()}"
            found.append(warning(WarningReason.ROWS_DROPPED, message))
        if first := self._first.get(WarningReason.ROWS_CUT):
            message = (
                f"Cut {counted_rows(self.cut)} to {self.max_length:,} tokens, first {first}. A cut answer has no end "
                "token, and so does not teach the model to stop. Raise or remove dataset.maxLength, if the model "
                "takes more."
            )
            found.append(warning(WarningReason.ROWS_CUT, message))
        return found


def counted_rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
