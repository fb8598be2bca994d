"""Blanks secrets out of whatever the agent passes on."""

from typing import Any

from finetune_trainer.runtime.redaction import SecretFilter


class Redactor(SecretFilter):
    def document(self, value: Any) -> Any:
        """Only where there is free text: a secret may well equal a reason or a part of a URI."""
        if isinstance(value, list):
            return [self.document(item) for item in value]
        if isinstance(value, dict):
            free = ("message", "logTail", "prompt", "before", "after")
            return {key: self.text(item) if key in free else self.document(item) for key, item in value.items()}
        return value
