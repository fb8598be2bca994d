"""Blanks secrets out of whatever the agent passes on."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from finetune_api.job_file import SECRET_PREFIX

_SHORTEST_SECRET = 6  # blanking out "1" or "true" would garble the log and hide nothing
_TOKEN_VARIABLES = (
    "HF_TOKEN",
    "HUGGING_FACE_HUB_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_CONNECTION_STRING",
    "AZURE_STORAGE_SAS_TOKEN",
    "DATABRICKS_TOKEN",
    "MLFLOW_TRACKING_PASSWORD",
    "MLFLOW_TRACKING_TOKEN",
    "WANDB_API_KEY",
    "YT_TOKEN",
)


class Redactor:
    def __init__(self, environment: Mapping[str, str]) -> None:
        values = [
            value for name, value in environment.items() if name.startswith(SECRET_PREFIX) or name in _TOKEN_VARIABLES
        ]
        # Logs are passed on line by line, and errors often quote a value rather than print it.
        lines = {line.strip() for value in values for line in value.splitlines()}
        # The key within a connection string or a key file may show by itself.
        lines |= {
            part
            for line in lines
            for part in re.findall(r"[A-Za-z0-9+/_=-]{32,}", line.replace("Key=", " ").replace("\\n", " "))
        }
        secrets = {line for line in lines if len(line) >= _SHORTEST_SECRET}
        forms = {
            form for each in secrets for form in (each, repr(each)[1:-1], json.dumps(each)[1:-1], quote(each, safe=""))
        }
        self._pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))) or "(?!)")

    def text(self, text: str) -> str:
        return self._pattern.sub("***", text)

    def document(self, value: Any) -> Any:
        """Only where there is free text: a secret may well equal a reason or a part of a URI."""
        if isinstance(value, list):
            return [self.document(item) for item in value]
        if isinstance(value, dict):
            free = ("message", "logTail", "prompt", "before", "after")
            return {key: self.text(item) if key in free else self.document(item) for key, item in value.items()}
        return value
