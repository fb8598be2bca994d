"""Checks an extraArgs section against the class whose fields it sets."""

import dataclasses
import json
from typing import Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from finetune_api.reasons import JobError, Reason, did_you_mean


def check_against_dataclass(section: str, arguments: dict[str, Any], config: Any, title: str) -> None:
    fields = [field for field in dataclasses.fields(config) if field.init]
    # PEFT's annotations are text.
    hints = get_type_hints(config) if any(isinstance(field.type, str) for field in fields) else {}
    types = {field.name: hints.get(field.name, field.type) for field in fields}
    for name, value in arguments.items():
        field = f"{section}.extraArgs.{name}"
        if name not in types:
            raise JobError(Reason.INVALID_SPEC, f"{field} is no field of {title}.{did_you_mean(name, types)}")
        try:
            TypeAdapter(types[name]).validate_json(json.dumps(value), strict=True)
        except ValidationError as error:
            message = f"{field} is {json.dumps(value)[:100]}. {error.errors()[0]['msg']}."
            raise JobError(Reason.INVALID_SPEC, message) from error
        except PydanticUserError:  # a type that no JSON can give; the class judges it
            continue
