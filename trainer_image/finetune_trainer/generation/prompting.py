"""How the tuned model must be prompted. It is delivered as prompting.json, and the card and the Modelfile follow it."""

from pathlib import Path

from transformers import PreTrainedTokenizerBase

from finetune_api.base import Json
from finetune_api.reasons import JobError
from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.chat.fallbacks import TemplateFallbacks, with_system
from finetune_trainer.data.chat.rendering import PromptStyle, PromptStyles
from finetune_trainer.data.chat.template import ChatTemplate
from finetune_trainer.data.formats.examples import Chat, PromptCompletion, alpaca_prompt
from finetune_trainer.generation.prompts import PromptTokenizer
from finetune_trainer.run.folder import PROMPTING_FILE
from finetune_trainer.run.records import Record, RunRecord
from finetune_trainer.runtime.redaction import blanked

_QUESTION = "zqquestion"


class Prompting(Record):
    """The content of prompting.json. docs/guides/publishing.md describes each field."""

    format: PromptStyle
    system_prompt: str | None = None
    system_prompts_vary: bool = False
    system_in_user_turn: bool = False
    template_args: Json = {}
    content_as_parts: bool = False
    images: bool = False
    max_image_pixels: int | None = None
    redacted: bool = False
    takes_bare_questions: bool = False
    prefix: str | None = None
    suffix: str | None = None
    stop: list[str] = []

    def save_in(self, folder: Path) -> None:
        (folder / PROMPTING_FILE).write_text(self.model_dump_json(indent=2, by_alias=True) + "\n", encoding="utf-8")


class Prompter:
    """Writes plain turns as a prompt, in the way that a Prompting describes."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, dataset: Dataset, prompting: Prompting) -> None:
        self.tokenizer, self.prompting, self._format = tokenizer, prompting, prompting.format
        changes = {"template": "plain", "system_prompt": None, "template_args": prompting.template_args}
        self._prompts = PromptTokenizer(tokenizer, dataset.model_copy(update=changes))
        self._system = dataset.system_prompt if prompting.redacted else prompting.system_prompt

    def __call__(self, system: str | None, turns: list[str]) -> str | None:
        """`turns` are the user's and the assistant's in turn. None if the chat template refuses them."""
        question: PromptCompletion | Chat
        if self._format == "chat":
            messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
            question = Chat(messages, system=system)
        elif self._format == "text":
            return turns[-1]
        else:
            question = PromptCompletion(
                turns[-1], "", system, alpaca_prompt(turns[-1]) if self._format == "alpaca" else None
            )
        try:
            return self._prompts.renderer.render_question("A prompt", question).text
        except JobError:
            return None

    def tokenize(self, turns: list[str]) -> list[int]:
        """With the system prompt of the training rows. If the chat template refuses the turns, the last one alone."""
        return self._prompts.tokenize(self(self._system, turns) or turns[-1], plain=self._format != "chat")

    def spell_out(self, stop_ids: list[int]) -> None:
        """Fills in the fields that follow from the tokenizer."""
        special = self.tokenizer.added_tokens_decoder
        found: Json = {"stop": [special[each].content for each in stop_ids if each in special]}
        prefix, question, suffix = (self(self.prompting.system_prompt, [_QUESTION]) or "").rpartition(_QUESTION)
        if question:
            found |= {"prefix": prefix, "suffix": suffix}
        if self._format == "chat":
            fit = TemplateFallbacks(self.tokenizer, self.prompting.template_args)
            fitted, _ = fit.apply(with_system("a", [{"role": "user", "content": "b"}]), None)
            found["system_in_user_turn"] = len(fitted) == 1
            found["content_as_parts"] = ChatTemplate(self.tokenizer, self.prompting.template_args).needs_parts
        self.prompting = self.prompting.model_copy(update=found)


def prompting_of_the_rows(dataset: Dataset, styles: PromptStyles, *, has_images: bool) -> Prompting:
    """Of a mixture, the layout that has most rows. Raw text counts only where there is nothing else."""
    layout = max(styles.rows, key=lambda each: (each != "text", styles.rows[each]))
    systems = styles.system_prompts[layout]
    template_args = styles.template_args[0] if len(styles.template_args) == 1 else dataset.template_args
    return _without_secrets(
        Prompting(
            format=layout,
            system_prompt=systems[0] if len(systems) == 1 else dataset.system_prompt,
            system_prompts_vary=len(systems) > 1,
            template_args=template_args if layout == "chat" else {},
            images=has_images,
            max_image_pixels=dataset.max_image_pixels if has_images else None,
        )
    )


def kept_prompting(folder: Path, dataset: Dataset, record: RunRecord) -> Prompting:
    """An earlier release kept none, and then the spec is all that is known."""
    if (folder / PROMPTING_FILE).exists():
        return Prompting.model_validate_json((folder / PROMPTING_FILE).read_bytes())
    row_format = record.resolved["dataset"]["format"]
    layout = "chat" if record.tokenizer.chat else row_format if row_format in ("alpaca", "text") else "plain"
    return _without_secrets(Prompting(format=layout, system_prompt=None if layout == "text" else dataset.system_prompt))


def _without_secrets(prompting: Prompting) -> Prompting:
    texts = {"system_prompt": blanked(prompting.system_prompt), "template_args": blanked(prompting.template_args)}
    clean = prompting.model_copy(update=texts)
    return clean.model_copy(update={"redacted": clean != prompting})
