"""Reads the YAML and JSON files that an import needs."""

import io
import sys

from finetune_api.base import Json
from finetune_cli.kubectl_yaml import _read_text as read_text
from finetune_cli.kubectl_yaml import read_documents
from finetune_cli.output import InputError

__all__ = ["parse_mapping", "read_mapping", "read_text"]


def read_mapping(name: str) -> Json:
    return parse_mapping(name, read_text(name))


def parse_mapping(name: str, text: str) -> Json:
    # A pipe can be read only once, and its text may be a script. So the YAML reader gets it as standard input.
    stdin, sys.stdin = sys.stdin, io.TextIOWrapper(io.BytesIO(text.encode()))
    try:
        documents = read_documents("-")
    except InputError as error:
        raise InputError(name + str(error).removeprefix("-")) from error
    finally:
        sys.stdin = stdin
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InputError(f"{name} must hold one mapping of settings, such as `learning_rate: 2e-5`.")
    return documents[0]
