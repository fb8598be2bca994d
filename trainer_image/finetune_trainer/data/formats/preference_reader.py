"""From a raw row to a chosen and a rejected example, for DPO."""

from dataclasses import replace

from finetune_api.base import Json
from finetune_trainer.data.cells import common_prefix_length, decode_list
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.example_reader import ExampleReader
from finetune_trainer.data.formats.examples import Chat, Example, Preference, Text, as_chat
from finetune_trainer.data.formats.messages import last_answers_start, read_messages, turns_in_text, turns_of


class PreferenceReader(ExampleReader):
    """Makes a Preference of each row: two examples that share their prompt."""

    fixed_format = "preference"

    def _example(self, where: str, row: Json) -> Preference:
        system, tools = self._system(where, row), self._tools(where, row)
        self._refuse_inputs_of_one_side(where, row)
        chosen, rejected = self._sides(where, row, system, tools)
        if type(chosen) is not type(rejected):
            raise bad(f"{where} has one answer as text and the other as messages. Give both in the same form.")
        if isinstance(chosen, Chat) and isinstance(rejected, Chat):  # they may part before their last turn
            shared = common_prefix_length(chosen.messages, rejected.messages)
            if shared == 0:
                raise bad(f"{where}: chosen and rejected differ from the start. Give them one prompt.")
            turns = min(
                shared, *(each.prompt_turns or last_answers_start(each.messages) for each in (chosen, rejected))
            )
            chosen, rejected = replace(chosen, prompt_turns=turns), replace(rejected, prompt_turns=turns)
        if not isinstance(chosen, Text) and not isinstance(rejected, Text):
            chosen = replace(chosen, other_answer=tuple(as_chat(rejected).messages[-1:]))
            rejected = replace(rejected, other_answer=tuple(as_chat(chosen).messages[-1:]))
        return Preference(self._with_settings(where, row, chosen), self._with_settings(where, row, rejected))

    def _sides(self, where: str, row: Json, system: str | None, tools: list[Json] | None) -> tuple[Example, Example]:
        """In ms-swift's rows, the chosen side is the row's own conversation or response."""
        lookup, sides = self.columns.lookup, ["chosen", "rejected"]
        if lookup(row, "chosen") is None and lookup(row, "rejected") is not None:
            if lookup(row, "messages") is not None:
                sides[0] = "messages"
            else:
                self.columns.adopt_fallback_names(row, "prompt", "completion")
                sides[0] = next((each for each in ("completion", "output") if lookup(row, each) is not None), "chosen")
        better, worse = (turns_in_text(lookup(row, each)) for each in sides)
        is_named_twice = self.columns.find(row, "messages") == self.columns.find(row, sides[0])
        has_a_prompt = lookup(row, "prompt") or (lookup(row, "messages") and not is_named_twice)
        is_a_conversation = sides[0] == "messages" or (
            not has_a_prompt and isinstance(better, list) and len(better) > 1
        )
        if not is_a_conversation or worse is None:
            chosen, rejected = (self._preference(where, row, each, system, tools) for each in sides)
            return chosen, rejected
        messages = read_messages(where, self.columns.take(row, sides[0]))
        if messages[-1]["role"] != "assistant" and sides[0] == "messages":
            self._required(where, row, "chosen")
        self.columns.take(row, "rejected")
        other = turns_of(where, "assistant", worse)
        if not any(each["role"] == "user" for each in other):  # it takes the place of the last answer
            other = [*map(dict, messages[: last_answers_start(messages)]), *other]
        chosen, rejected = (Chat(each, tools, system, last_answers_start(each)) for each in (messages, other))
        return chosen, rejected

    def _refuse_inputs_of_one_side(self, where: str, row: Json) -> None:
        for column in ("images", "tools"):
            if theirs := decode_list(self.columns.take(row, f"rejected_{column}")):
                ours = self.columns.lookup(row, column) or row.get(column)
                if theirs != decode_list(ours):
                    raise bad(
                        f'{where} has "rejected_{column}" that differ from its "{column}", and dpo compares two '
                        "answers to one prompt. Make them agree, or remove the row."
                    )
