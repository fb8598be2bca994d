"""Keeps the values of secrets out of text that is stored or shown."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from finetune_api.protocol.job_file import JUDGE_KEY_VARIABLE, SECRET_PREFIX, TEACHER_KEY_VARIABLE

BLANK = "***"
_REFERENCE = re.compile(r"\*\*\* \(sha256:[0-9a-f]{16}\)")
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


class SecretFilter:
    """Finds an environment's secrets in text, also where they are quoted or escaped."""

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
        self._forms = {_reference_to(form): form for form in forms}
        self._pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))) or "(?!)")

    def text(self, text: str) -> str:
        return self._pattern.sub(BLANK, text)

    def with_references(self, text: str) -> str:
        return self._pattern.sub(lambda found: _reference_to(found[0]), text)

    def with_values(self, text: str) -> str:
        return _REFERENCE.sub(lambda found: self._forms.get(found[0], BLANK), text)


def blanked(value: Any) -> Any:
    """Text, or a JSON value, with this process's secrets blanked out."""
    return _each_text(value, SecretFilter(os.environ).text)


def with_secrets_referenced(value: Any) -> Any:
    """As `blanked`, for text that is scored later: `with_secrets_restored` gives the true text back.

    A Secret may hold a plain word, such as a bucket's name, which the rows use too.
    """
    # The pods that answer lack a judge's or a teacher's key, so they could not restore a stand-in, such as "ollama".
    stand_ins = {key for name in (JUDGE_KEY_VARIABLE, TEACHER_KEY_VARIABLE) if (key := os.getenv(name, "")).isalpha()}
    secrets = {name: each for name, each in os.environ.items() if each not in stand_ins}
    return _each_text(value, SecretFilter(secrets).with_references)


def with_secrets_restored(value: Any) -> Any:
    """Undoes `with_secrets_referenced`. A secret that this process lacks, such as a revoked key, is blanked out."""
    return _each_text(value, SecretFilter(os.environ).with_values)


def concealed(value: Any) -> Any:
    """As `blanked`, but each text that held a secret ends in its digest, by which `stands_for` knows it again."""
    secrets = SecretFilter(os.environ)
    return _each_text(value, lambda text: text if (shown := secrets.text(text)) == text else shown + _seal(text))


def stands_for(stored: Any, value: Any) -> bool:
    """Whether `stored` is `value`, plain or concealed. It needs no secret, since pods differ in theirs."""
    if isinstance(stored, dict) and isinstance(value, dict):
        return stored.keys() == value.keys() and all(stands_for(stored[key], value[key]) for key in stored)
    if isinstance(stored, list) and isinstance(value, list):
        return len(stored) == len(value) and all(map(stands_for, stored, value))
    return stored == value or (isinstance(stored, str) and isinstance(value, str) and stored.endswith(_seal(value)))


def _reference_to(secret: str) -> str:
    return BLANK + _seal(secret)


def _seal(text: str) -> str:
    return f" (sha256:{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:16]})"


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
