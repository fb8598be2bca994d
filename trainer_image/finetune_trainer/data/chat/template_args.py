"""Finds the variables that a job or its rows set for the chat template, and that no template reads."""

import re

from finetune_api.base import Json
from finetune_api.reasons import did_you_mean
from finetune_trainer.data.chat.writer import ChatWriter
from finetune_trainer.data.errors import bad, excerpt

THINKING_SWITCHES = ("enable_thinking", "thinking")


class TemplateArgs:
    def __init__(self, of_the_job: Json) -> None:
        self._of_the_job = of_the_job
        self._is_read: dict[str, bool] = dict.fromkeys(of_the_job, False)
        self._refusals: dict[str, str] = {}

    @property
    def unread(self) -> list[str]:
        return [name for name, is_read in self._is_read.items() if not is_read]

    def note(self, where: str, arguments: Json, writer: ChatWriter) -> None:
        """Notes which of a row's variables its template reads."""
        for name, value in arguments.items():
            if not self._is_read.get(name):
                self._is_read[name] = writer.template.reads(name)
                if not self._is_read[name] and name not in self._refusals and _would_have_mattered(name, value, writer):
                    self._refusals[name] = self._refusal(where, name, value, writer.template.source)

    def refuse_those_without_effect(self) -> None:
        """Refuses an unread variable that matters. Call it last, since rows with tools may have their own template."""
        for name in (each for each in self.unread if each in self._refusals):
            raise bad(self._refusals[name])

    def _refusal(self, where: str, name: str, value: object, template: str) -> str:
        words = sorted(set(re.findall(r"[a-z_]{4,}", template)))
        hint = did_you_mean(
            name, [each for each in THINKING_SWITCHES if each in words and name in THINKING_SWITCHES] or words
        )
        hint = " To scale images down, set dataset.maxImagePixels." if name.endswith("_pixels") else hint
        if name in self._of_the_job:
            subject, cure = "dataset.templateArgs", "Correct or remove it."
        else:
            subject = f'{where}: "chat_template_kwargs"'
            cure = "Correct it, or leave that column out with derive: {chat_template_kwargs: '{}'}."
        return (
            f"{subject} sets {name[:40]} to {excerpt(value)}, and the chat template has no such variable.{hint} {cure}"
        )


def _would_have_mattered(name: str, value: object, writer: ChatWriter) -> bool:
    """Whether the rows would be other than the user wants. A switch may ask for what the template does anyway."""
    if name not in THINKING_SWITCHES:
        return value not in ("", [], {})
    if value:
        return writer.formats.prompt_closes_the_thought
    return bool(writer.formats.prompt_thought) and not writer.formats.prompt_closes_the_thought
