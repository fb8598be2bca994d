"""Notes how the rows ask their questions, since the tuned model must be asked in the same way."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from finetune_api.base import Json

Layout = Literal["chat", "plain", "alpaca", "text"]
_KEPT = 2  # enough to know that they vary, in flat memory


@dataclass
class PromptStyles:
    rows: Counter[Layout] = field(default_factory=Counter)
    system_prompts: dict[Layout, list[str | None]] = field(default_factory=dict)
    template_args: list[Json] = field(default_factory=list)

    def note(self, layout: Layout, system_prompt: str | None = None, template_args: Json | None = None) -> None:
        self.rows[layout] += 1
        known = self.system_prompts.setdefault(layout, [])
        if len(known) < _KEPT and (system_prompt or None) not in known:
            known.append(system_prompt or None)
        if layout == "chat" and len(self.template_args) < _KEPT and (template_args or {}) not in self.template_args:
            self.template_args.append(template_args or {})
