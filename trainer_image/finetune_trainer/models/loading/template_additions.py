"""Marks what a delivered chat template has beyond the one that it was trained with, so that it can be taken out."""

import re

_BEGIN, _END = "{#- finetune-operator: begin -#}", "{#- finetune-operator: end #}\n"  # Jinja drops that line break
_ADDITION = re.compile(f"{re.escape(_BEGIN)}.*?{re.escape(_END)}", re.DOTALL)

Templates = str | dict[str, str] | None  # a tokenizer's: one, several by name, or none


def marked(addition: str) -> str:
    return f"{_BEGIN}\n{addition}\n{_END}"


def without_additions(templates: Templates) -> Templates:
    if isinstance(templates, dict):
        return {name: _ADDITION.sub("", each) for name, each in templates.items()}
    return (_ADDITION.sub("", templates) or None) if templates else templates
