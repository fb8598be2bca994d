"""The chart's jobDefaults, merged under a job's own spec."""

from collections.abc import Iterator

from pydantic import ValidationError

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.validation.crd import object_schema
from finetune_api.validation.spec_errors import describe_errors
from finetune_operator.cel_rules import broken_rules
from finetune_operator.pod_templates import check_pod_templates
from finetune_operator.strategic_merge import strategic_merge

_SECTIONS = ("compute", "deepspeed", "checkpoints", "reporting", "secrets")
FIELDS = (*_SECTIONS, "cache", "image", "env", "envFrom", "podTemplate", "cpuPodTemplate")
_NEVER_PASSED_OVER = ("accelerator", "queue")  # of compute. The job would run on other devices, or outside its quota
_ANY_JOB = {"model": {"uri": "/m"}, "dataset": {"uri": "/d", "eval": {"rows": 1}}, "output": {"uri": "/o"}}


def check_defaults(defaults: Json) -> None:
    for field in defaults.keys() - FIELDS:
        raise ValueError(f"{field} is no field of how a job runs; those are {', '.join(FIELDS)}")
    try:
        spec = JobSpec.model_validate(_ANY_JOB | defaults)
        check_pod_templates(spec)
        if problems := _problems(spec.as_written()):
            raise ValueError(" ".join(problems))
    except ValidationError as error:
        raise ValueError(" ".join(describe_errors(error))) from None
    except JobError as error:
        raise ValueError(error.message) from None


def with_defaults(spec: JobSpec, defaults: Json) -> JobSpec:
    """A job cannot unset a default, so one that its own fields rule out is passed over, with two exceptions."""
    check_pod_templates(spec)  # the merge relies on their shape
    written = spec.as_written()
    defaults = _without_deepspeed_conflict(written.get("deepspeed", {}), defaults)
    merged = _under(written, defaults)
    if _problems(merged):
        merged = written
        for field, value in defaults.get("compute", {}).items():
            if field in _NEVER_PASSED_OVER:
                merged = _under(merged, {"compute": {field: value}})
                for problem in _problems(merged):
                    message = f"{problem} The chart's jobDefaults set compute.{field} to {value}."
                    raise JobError(Reason.INVALID_SPEC, message)
        for default in _one_by_one(defaults):
            merged = merged if _problems(more := _under(merged, default)) else more
    return JobSpec.model_validate(merged)


def _without_deepspeed_conflict(own: Json, defaults: Json) -> Json:
    """Stage 0 takes no DeepSpeed settings. The schema cannot say so, since it does not see into them."""
    theirs, settings = defaults.get("deepspeed", {}), {"config", "configMapRef"}
    if own.get("stage") == 0:
        ruled_out = settings
    elif theirs.get("stage") == 0 and own.keys() & settings:
        ruled_out = {"stage"}
    else:
        return defaults
    return defaults | {"deepspeed": {name: value for name, value in theirs.items() if name not in ruled_out}}


def _under(written: Json, defaults: Json) -> Json:
    merged = strategic_merge(defaults, written, keep_directives=True)
    if "envFrom" in defaults:  # where two sources have one key, the later wins
        merged["envFrom"] = defaults["envFrom"] + written.get("envFrom", [])
    if "secrets" in written:  # the default's key does not go with the job's Secret
        merged["secrets"] |= written["secrets"]
    return merged


def _one_by_one(defaults: Json) -> Iterator[Json]:
    for field, value in defaults.items():
        if field in _SECTIONS:
            yield from ({field: {name: each}} for name, each in value.items())
        else:
            yield {field: value}


def _problems(spec: Json) -> list[str]:
    return list(broken_rules("spec", object_schema()["properties"]["spec"], spec))
