"""Reads the YAML and JSON files that an import needs."""

from finetune_api.base import Json
from finetune_cli.display.output import InputError
from finetune_cli.manifest.kubectl_yaml import parse_documents, read_text


def read_mapping(name: str) -> Json:
    return parse_mapping(name, read_text(name))


def parse_mapping(name: str, text: str) -> Json:
    documents = parse_documents(name, text)
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InputError(f"{name} must hold one mapping of settings, such as `learning_rate: 2e-5`.")
    return documents[0]
