"""The base classes and field types of every document."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator
from pydantic.alias_generators import to_camel

Json = dict[str, Any]
Count = Annotated[int, Field(ge=0, lt=2**63)]


class Document(BaseModel):
    """camelCase JSON. Unknown keys are skipped, so that a newer writer does not break an older reader."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        protected_namespaces=(),
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)


class SpecPart(Document):
    """A part of the spec. As strict as the API server, since the CRD is generated from it."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, validate_by_name=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, value: Any) -> Any:
        """An unknown key stays, to be refused: in YAML's braces, a comma turns the rest of a text into one."""
        if not isinstance(value, dict):
            return value
        known = {field.alias for field in cls.model_fields.values()}
        return {key: each for key, each in value.items() if each is not None or key not in known}

    def as_written(self) -> Json:
        return self.model_dump(mode="json", exclude_unset=True)


def rule(holds: str, message: str, *values: str) -> dict[str, JsonValue]:
    """A CEL rule for the CRD. `values` are CEL expressions for the message's %s and %d."""
    if not values:
        return {"rule": holds, "message": message}
    return {"rule": holds, "messageExpression": f"'{message}'.format([{', '.join(values)}])"}


def rules(*each: dict[str, JsonValue]) -> dict[str, JsonValue]:
    return {"x-kubernetes-validations": list(each)}


def at_most_one_of(first: str, second: str) -> dict[str, JsonValue]:
    return rule(f"!(has(self.{first}) && has(self.{second}))", f"{first} and {second} are both set; keep one")
