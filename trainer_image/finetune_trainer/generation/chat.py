"""A tuned model's reply to plain turns, for output.samples and `finetune chat`."""

from collections.abc import Callable

from transformers import TextStreamer

from finetune_trainer.data.chat.answer_text import AnswerText
from finetune_trainer.generation.generator import Generator
from finetune_trainer.generation.prompting import Prompter
from finetune_trainer.generation.prompts import Prompt

SAMPLE_TOKENS = 96


class _Streamer(TextStreamer):
    def __init__(self, answer_text: AnswerText, on_text: Callable[[str], None]) -> None:
        super().__init__(self, skip_prompt=True)  # of a tokenizer, it needs only `decode`
        self._answer_text, self._on_text = answer_text, on_text

    def decode(self, ids: int | list[int]) -> str:
        """After a line break, it is given one token alone."""
        return self._answer_text.decode([ids] if isinstance(ids, int) else ids)

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        self._on_text(text)


def reply(
    generator: Generator,
    prompter: Prompter,
    turns: list[str],
    new_tokens: int = SAMPLE_TOKENS,
    on_text: Callable[[str], None] | None = None,
) -> str:
    """`turns` are the user's and the assistant's in turn. `on_text` gets each piece of the reply as it is written."""
    answer_text = AnswerText(prompter.tokenizer, generator.stop_ids)
    prompt = Prompt(generator.truncate(prompter.tokenize(turns), new_tokens))
    (ids,) = generator.greedy([prompt], new_tokens, _Streamer(answer_text, on_text) if on_text else None)
    return answer_text.decode(ids).strip()
