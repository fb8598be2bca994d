"""A FineTuneJob, read from the API server's JSON."""

import re
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from finetune_api.base import Json
from finetune_api.catalog.traits import ROLES, Role
from finetune_api.identity import digest
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.spec.fields import depth_problem
from finetune_api.status.job import JobStatus
from finetune_api.validation.spec_errors import EMPTY_LORA, describe_errors
from finetune_operator.job_defaults import with_defaults

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True)
class Job:
    """A FineTuneJob with its spec and status parsed. A spec that cannot be read is kept as its error."""

    namespace: str
    name: str
    uid: str
    generation: int
    resource_version: str
    deleting: bool
    parsed_spec: JobSpec | str  # or what is wrong with it
    status: JobStatus
    labels: dict[str, str]
    own_spec: JobSpec | None  # without the chart's jobDefaults
    defaults_conflict: str | None  # which stops only a new workload, so that it cannot undo a running or finished job

    @property
    def spec(self) -> JobSpec:
        if isinstance(self.parsed_spec, str):
            raise JobError(Reason.INVALID_SPEC, self.parsed_spec)
        return self.parsed_spec

    def workload_name(self, run_number: int, role: Role, number: int) -> str:
        """At most 52 characters, with no dot and no leading digit, or a StatefulSet or its Service would fail."""
        stem = re.sub(r"^(?=[0-9])", "ft-", self.name.replace(".", "-"))[:30].rstrip("-")
        unique = digest([self.name, self.uid, run_number])[:8]
        return f"{stem}-{unique}-{ROLES[role].name_suffix}{number}"

    def owner(self, run_number: int) -> str:
        return f"{self.uid}.{run_number}"


def read_job(body: Json, defaults: Json | None = None) -> Job:
    metadata = body["metadata"]
    try:
        status = JobStatus.model_validate(body.get("status") or {})
    except ValidationError:
        status = JobStatus()  # the run folder is the authority, so starting over loses no work
    own_spec = spec = _parse_spec(body)
    conflict = None
    if defaults and isinstance(own_spec, JobSpec):
        try:
            spec = with_defaults(own_spec, defaults)
        except JobError as error:
            conflict = error.message
    return Job(
        namespace=metadata.get("namespace", "default"),
        name=metadata["name"],
        uid=metadata.get("uid", ""),
        generation=metadata.get("generation", 1),
        resource_version=metadata.get("resourceVersion", ""),
        deleting="deletionTimestamp" in metadata,
        parsed_spec=spec,
        status=status,
        labels=metadata.get("labels") or {},
        own_spec=own_spec if isinstance(own_spec, JobSpec) else None,
        defaults_conflict=conflict,
    )


def trimmed(body: Json) -> Json:
    """What read_job needs, which is about a third of what the API server sends."""
    metadata = {key: value for key, value in body["metadata"].items() if key not in ("managedFields", "annotations")}
    if _applied_with_empty_lora(body["metadata"]):
        metadata["annotations"] = {_LAST_APPLIED: body["metadata"]["annotations"][_LAST_APPLIED]}
    return {"metadata": metadata, "spec": body.get("spec"), "status": body.get("status")}


def uris_in_use(body: Json) -> set[str]:
    """Those of a job's runs, and of what it starts from. It parses nothing, so it suits a whole namespace's jobs."""
    paths = (
        "status.run.uri",
        "status.published.uri",
        "spec.model.uri",
        "spec.distill.teacher.uri",
        "spec.lora.from.uri",
        "spec.tokenizer.chatTemplateFrom",
    )

    def value_at(path: str) -> Any:
        part: Any = body
        for key in path.split("."):
            part = (part or {}).get(key)
        return part

    return {*filter(None, map(value_at, paths)), *(value_at("status.ledger.results") or {}).values()}


def _parse_spec(body: Json) -> JobSpec | str:
    if problem := depth_problem("spec", body.get("spec")):
        return problem
    try:
        spec = JobSpec.model_validate(body.get("spec"))
    except ValidationError as error:
        return " ".join(describe_errors(error))
    if spec.lora is None and ("lora" in body["spec"] or _applied_with_empty_lora(body["metadata"])):
        return EMPTY_LORA
    return spec


def _applied_with_empty_lora(metadata: Json) -> bool:
    """Client-side apply drops a null before the API server sees it, but keeps it in its annotation."""
    try:
        return from_json(metadata["annotations"][_LAST_APPLIED])["spec"]["lora"] is None
    except (LookupError, TypeError, ValueError):
        return False
