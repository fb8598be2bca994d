"""What is noted of each row of a source beside its tokens, so that the rows can be split once all are read."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from finetune_api.base import Json
from finetune_trainer.data.cells import is_missing, json_text, normalized_name
from finetune_trainer.data.formats.example_reader import ExampleReader
from finetune_trainer.data.formats.examples import (
    PLACEHOLDER,
    Preference,
    Prompt,
    PromptCompletion,
    Text,
    before_the_answer,
    calls_of,
    without_reasoning,
)
from finetune_trainer.data.images.collector import ImageCollector
from finetune_trainer.data.readers.interface import UNREAD_FILES, Row
from finetune_trainer.data.tokens.encoding import Encoded
from finetune_trainer.overlap.fingerprints import NO_GROUP, FingerprintWriter, digest
from finetune_trainer.prepare.rows.questions import PendingQuestions
from finetune_trainer.scoring.classes import ClassFinder, labels_in

Examples = Iterator[tuple[str, Any]]


class RowNotes:
    """Every row gets a fingerprint. With a ClassFinder, its labels and its text are noted too, for an evaluation."""

    def __init__(
        self, path: Path, images: ImageCollector | None, classes: ClassFinder | None, group_by: str | None
    ) -> None:
        self.fingerprints, self._writer = path, FingerprintWriter(path)
        self._images, self._classes, self.group_by = images, classes, group_by
        self.questions = PendingQuestions(path.parent) if classes else None
        self.column_names: list[str] = []  # of the last row
        self.has_group_column, self.last_group = False, ""
        self.by_teacher, self.answered = bytearray(), bytearray()  # a flag for each row that is kept
        self._being_encoded: deque[tuple[Any, Json, int]] = deque()

    def reading(
        self, reader: ExampleReader, rows: Iterable[Row], completed: Callable[[Examples], Examples]
    ) -> Examples:
        """`completed` may change each example, and must not read ahead."""
        last: Json = {}
        reader.columns.group_by = self.group_by
        for where, example in completed(reader.read((where, last := row) for where, row in rows)):
            others = {
                name: None if value == UNREAD_FILES else value
                for name, value in (last.items() if self.questions else ())
                if name not in reader.columns.taken
            }
            asked = example.chosen if isinstance(example, Preference) else example
            self._being_encoded.append((asked, others, self._group_of(last)))
            yield where, example
        self.column_names = list(last)

    def keep(self, batch: list[Encoded]) -> list[Encoded]:
        for row in batch:
            example, columns, group = self._being_encoded.popleft()
            if not row.dropped:
                answer = self._add_fingerprint(example, row, group)
                self.by_teacher.append(getattr(example, "is_by_teacher", False))
                self.answered.append(answer is not None)
                if self._classes and self.questions:
                    has_no_class = (
                        getattr(example, "is_undesirable", False) or (answer or {}).get("content") == PLACEHOLDER
                    )
                    answer = None if has_no_class else answer
                    self._classes.add(labels_in(without_reasoning(answer)[0], calls_of(answer)) if answer else {})
                    self.questions.add(example, columns, row)
        self._writer.flush()
        if self.questions:
            self.questions.flush()
        return batch

    def finish(self) -> None:
        self._writer.close()

    def _add_fingerprint(self, example: Any, row: Encoded, group: int) -> Json | None:
        """Returns the row's answer, if it has one."""
        if isinstance(example, Text):
            self._writer.add([example.text], example.text, group=group)
            return None
        answer: Json | None
        if isinstance(example, PromptCompletion):  # most rows, for which a conversation would be slow to make
            texts, first, answer = [example.prompt], example.prompt, {"content": example.completion}
        else:
            turns, answer = before_the_answer(example)
            texts = [each["content"] + (json_text(calls_of(each)) if "tool_calls" in each else "") for each in turns]
            first = next((each["content"] for each in turns if each["role"] == "user"), "")
            example = example.question if isinstance(example, Prompt) else example
        images = [self._images.writer.digests[each] for each in row.image_numbers] if self._images else []
        texts = [example.system, *texts] if example.system else texts
        self._writer.add(texts, first, getattr(example, "tools", None), images, group)
        return answer

    def _group_of(self, row: Json) -> int:
        if self.group_by is None:
            return NO_GROUP
        wanted = normalized_name(self.group_by)
        name = self.group_by if self.group_by in row else next((n for n in row if normalized_name(n) == wanted), None)
        if name is None:
            return NO_GROUP
        self.has_group_column, value = True, row[name]
        if isinstance(value, float) and value.is_integer():  # a table with one gap turns a column of IDs so
            value = int(value)
        if not (text := "" if is_missing(value) else str(value).strip()):
            return NO_GROUP
        self.last_group = text
        return digest(f"{wanted}={text.casefold()}")
