"""From a raw row to an answer that is marked good or bad, for KTO."""

from dataclasses import replace

from finetune_api.base import Json
from finetune_trainer.data.dropped_rows import Drop
from finetune_trainer.data.errors import bad, quoted_names
from finetune_trainer.data.formats.example_reader import ExampleReader
from finetune_trainer.data.formats.examples import Chat, Example, Text
from finetune_trainer.data.formats.labels import is_marked_good
from finetune_trainer.data.formats.messages import last_answers_start


class RatingReader(ExampleReader):
    """The mark is for the last answer alone, so no earlier one is learned."""

    def _with_its_label(self, where: str, row: Json, example: Example) -> Example:
        if self.format == "preference":
            raise bad(f"{where} is a pair of a chosen and a rejected answer. Use method dpo, which learns from pairs.")
        if isinstance(example, Text):
            raise bad(
                f"{where} is a plain text, and method kto needs a prompt and its answer. Name them in "
                f"{self._field}.columns."
            )
        if isinstance(example, Chat):
            example = replace(example, prompt_turns=max(example.prompt_turns, last_answers_start(example.messages)))
        # A kto_tag comes first, since one is derived where the label means something else.
        names = sorted(self.columns.names_in(row, "label"), key=lambda name: name.lower() == "label")
        self.columns.taken.update(names)
        is_good = is_marked_good(self._field, where, names[0], row[names[0]]) if names else None
        return (
            replace(example, left_out=Drop.NOT_RATED)
            if is_good is None
            else replace(example, is_undesirable=not is_good)
        )

    def _check_labels(self, where: str, row: Json) -> None:
        if row and not self.columns.was_taken("label"):
            raise bad(
                f'{where} has no "{self.columns.name_of("label")}", which says whether an answer is good, and nor has '
                f"any other row. It has {quoted_names(row)}. Name that column in {self._field}.columns.label."
            )
