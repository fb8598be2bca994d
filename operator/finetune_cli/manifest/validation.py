"""What the API server, and then the operator, would say to a FineTuneJob."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from finetune_api import API_VERSION
from finetune_api.base import Json
from finetune_api.reasons import JobError, did_you_mean
from finetune_api.spec import JobSpec
from finetune_api.spec.fields import depth_problem
from finetune_api.spec.hub_addresses import hub_hint
from finetune_api.validation.crd import object_schema
from finetune_api.validation.spec_errors import describe_errors
from finetune_operator.cel_rules import broken_rules
from finetune_operator.job import read_job
from finetune_operator.lifecycle.inputs import check_spec

NAMESPACE_NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
OBJECT_NAME = rf"{NAMESPACE_NAME}(\.{NAMESPACE_NAME})*"
_METADATA = """
    name generateName namespace labels annotations uid resourceVersion generation creationTimestamp deletionTimestamp
    deletionGracePeriodSeconds ownerReferences finalizers managedFields selfLink
"""


def problems_of(body: Json) -> list[str]:
    if problems := list(_envelope_problems(body)):
        return problems
    if problem := depth_problem("spec", body["spec"]):
        return [problem]
    try:
        spec = JobSpec.model_validate(body["spec"])
    except ValidationError as error:
        return describe_errors(error)
    stored = {"metadata": {"name": body["metadata"]["name"]}, "spec": spec.as_written()}
    if problems := list(broken_rules("", object_schema(), stored)):
        return list(map(_with_uri_hint, problems))
    try:
        check_spec(read_job(body).spec)
    except JobError as error:
        return [error.message]
    return list(_unknown_extra_args(spec))


def _with_uri_hint(problem: str) -> str:
    if not (refused := re.search(r": (.+) is none of (hf|pvc)://", problem)):
        return problem
    uri = refused[1]
    if uri.startswith("~"):
        return f"{problem} ~ is not expanded, so write the whole path."
    if refused[2] == "hf" and (hint := hub_hint(uri)):
        return problem + hint
    return problem if "://" in uri else f"{problem} If it is a path, write ./{uri}"


def _unknown_extra_args(spec: JobSpec) -> Iterator[str]:
    """On a cluster, prepare says the same. An image of the user's own may have other versions of the libraries."""
    sections = [(name, args, "TRL", spec.method_traits.trl_config) for name, args in spec.extra_args_by_section.items()]
    sections += [("lora", spec.lora.extra_args, "PEFT", "LoraConfig")] if spec.lora else []
    fields = json.loads(Path(__file__).with_name("config_fields.json").read_text())
    for section, arguments, library, config in [] if spec.image else sections:
        for name in arguments:
            if name not in fields[config]:
                hint = did_you_mean(name, fields[config])
                yield f"{section}.extraArgs.{name[:100]} is no field of {library}'s {config}.{hint}"


def _envelope_problems(body: Json) -> Iterator[str]:
    known = object_schema()["properties"]
    if body.get("apiVersion") != API_VERSION:
        yield f"apiVersion: {body.get('apiVersion')} is not served; write {API_VERSION}."
    for key in sorted(body.keys() - known):
        yield f"{key}: unknown field.{did_you_mean(key, known) or ' Indent it, if it belongs under spec.'}"
    if body.get("spec") is None:
        yield "spec: required. Give model, dataset and output."

    metadata = body.get("metadata")
    if not isinstance(metadata, dict) or not metadata.get("name"):
        yield "metadata.name: required."
        return
    for key in sorted(metadata.keys() - set(_METADATA.split())):
        yield f"metadata.{key}: unknown field.{did_you_mean(key, _METADATA.split())}"
    for key, pattern in (("name", OBJECT_NAME), ("namespace", f"({NAMESPACE_NAME})?")):
        value = metadata.get(key) or ""
        if not isinstance(value, str):
            yield f"metadata.{key}: {value} is no text; put it in quotes."
        elif not re.fullmatch(pattern, value):
            yield f"metadata.{key}: {value} is no Kubernetes name; use lower-case letters, digits and hyphens."
    for key in ("labels", "annotations"):
        values = metadata.get(key) or {}
        if not isinstance(values, dict) or not all(isinstance(each, str | None) for each in values.values()):
            yield f"metadata.{key}: must map names to text; put numbers, true and false in quotes."
