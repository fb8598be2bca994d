"""From the tokens that a model wrote to the text of its answer."""

import re
from collections.abc import Iterable, Sequence

from transformers import PreTrainedTokenizerBase

from finetune_trainer.data.chat.template import ANSWER, QUESTION, SYSTEM, ChatTemplate

_OF_A_THOUGHT = re.compile(r"(?i)think|<\|channel>|<channel\|>")


class AnswerText:
    """Leaves out the tokens that stop, pad or part turns. Other special tokens, such as a box's, are the answer's."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, stop_ids: Iterable[int] = ()) -> None:
        self._tokenizer = tokenizer
        special = {number: each.content for number, each in tokenizer.added_tokens_decoder.items() if each.special}
        of_turns, others = turn_tokens(tokenizer), {*stop_ids, tokenizer.pad_token_id}
        self._hidden = {number: text for number, text in special.items() if text in of_turns or number in others}
        self._hidden_text = any_of(self._hidden.values())

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode([each for each in ids if each not in self._hidden]))

    def continued(self, start: str, ids: Sequence[int]) -> str:
        """The whole of an answer whose `start` was in the prompt."""
        if not start:
            return self.decode(ids)
        # Some tokenizers drop the space before the first token that they decode.
        before = self._tokenizer.encode(".", add_special_tokens=False)
        return start + self.decode([*before, *ids]).removeprefix(self.decode(before))

    def cleaned(self, text: str) -> str:
        """A text less the tokens that `decode` leaves out."""
        return self._hidden_text.sub("", text)


def turn_tokens(tokenizer: PreTrainedTokenizerBase) -> set[str]:
    """The special tokens that begin and end a text, and those by which the chat template parts the turns."""
    written = ""
    if tokenizer.chat_template:
        template = ChatTemplate(tokenizer, {})
        written = template.probe([QUESTION, ANSWER]) + template.probe([SYSTEM, QUESTION, ANSWER, QUESTION], ask=True)
    special = (each.content for each in tokenizer.added_tokens_decoder.values() if each.special)
    found = {each for each in special if each in written and not _OF_A_THOUGHT.search(each)}
    return found | {str(each) for each in (tokenizer.bos_token, tokenizer.eos_token) if each}


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
