"""From a draft to a manifest that validates, or to the reasons why there is none."""

from finetune_api import API_VERSION, KIND
from finetune_api.base import Json
from finetune_api.validation.crd import object_schema
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.manifest.validation import problems_of


def manifest_for(draft: Draft, name: str) -> Json | None:
    """None if it cannot be made, for which the draft then has the reasons."""
    schema = object_schema()["properties"]["spec"]
    method, methods = draft.get("method"), schema["properties"]["method"]["enum"]
    if method not in methods:
        text = f"this release has no method {method}, only {', '.join(methods)}"
        draft.note(Kind.REFUSED, draft.origins.get("method", "method"), text)
    if draft.has(Kind.REFUSED):
        return None
    if problems := problems_of(_manifest(name, draft.spec)):
        _drop_refused_extra_args(draft)
        problems = problems_of(_manifest(name, draft.spec))
    for problem in problems:
        field, _, text = problem.removeprefix("spec.").partition(": ")
        origin = draft.origins.get(field)
        draft.note(Kind.REFUSED, f"{origin}, as {field}" if origin else field, text.rstrip("."))
    return None if problems else _manifest(name, _in_order(draft.spec, schema))


def _manifest(name: str, spec: Json) -> Json:
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}


def _drop_refused_extra_args(draft: Draft) -> None:
    """Each is tried alone, since a free-form field has no schema to consult."""
    sections = {name: draft.spec[name] for name in ("training", "lora") if draft.get(f"{name}.extraArgs")}
    if not sections:
        return
    bare: Json = (
        draft.spec | {name: section | {"extraArgs": {}} for name, section in sections.items()} | {"deepspeed": {}}
    )
    if problems_of(_manifest("probe", bare)):
        return
    for name, section in sections.items():
        for argument, value in list(section["extraArgs"].items()):
            if problems := problems_of(_manifest("probe", bare | {name: section | {"extraArgs": {argument: value}}})):
                del section["extraArgs"][argument]
                origin = draft.origins.get(f"{name}.extraArgs.{argument}", argument)
                draft.note(Kind.MISSING, origin, f"the job trains without it, as {problems[0].rstrip('.')}")
        if not section["extraArgs"]:
            del section["extraArgs"]


def _in_order(section: Json, schema: Json) -> Json:
    """As the reference lists the fields, but with a `uri` first."""
    return {
        name: _in_order(section[name], inner) if "properties" in inner else section[name]
        for name, inner in sorted(schema["properties"].items(), key=lambda field: field[0] != "uri")
        if name in section
    }
