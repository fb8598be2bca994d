"""finetune sweep"""

import copy
import itertools
import json
import math
import re
from typing import Annotated, Any

import typer

from finetune_api.base import Json
from finetune_api.identity import digest
from finetune_api.protocol import labels
from finetune_cli.display.output import InputError, print_note
from finetune_cli.manifest.files import read_manifest_file
from finetune_cli.manifest.kubectl_yaml import parse_documents, print_documents
from finetune_cli.manifest.validation import problems_of
from finetune_operator.job import read_job

MOST_JOBS = 256
_LONGEST_NAME, _LONGEST_SUFFIX = 63, 32
# Every job of the sweep would publish there, and the last to finish would win.
_DESTINATIONS = ("output.alias", "output.hub", "reporting.mlflow.registerAs")


def sweep(
    file: Annotated[str, typer.Argument(help="A manifest with one FineTuneJob; - is standard input.")],
    settings: Annotated[
        list[str], typer.Option("--set", metavar="FIELD=A,B", help="A field of the spec and its values, as YAML.")
    ],
) -> None:
    """Print one manifest for each combination of the values, for kubectl apply or Git."""
    manifest = read_manifest_file(file)
    manifest.only_job()
    body, values = manifest.jobs[0], dict(map(_parse, settings))
    if len(values) < len(settings):
        raise InputError("--set names a field twice. Give all its values at once, as in lora.r=8,32.")
    if (count := math.prod(map(len, values.values()))) > MOST_JOBS:
        raise InputError(f"--set makes {count:,} jobs, and the limit is {MOST_JOBS}. Give fewer values.")
    combinations = [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]
    suffixes = list(map(_suffix, combinations))
    if len(set(suffixes)) < len(suffixes) or max(map(len, suffixes)) > _LONGEST_SUFFIX:
        suffixes = list(map(digest, combinations))
    jobs = [_job(body, *each) for each in zip(combinations, suffixes, strict=True)]
    if left_out := sorted({field for job in jobs for field in _leave_out_destinations(job, values)}):
        cure = "Pick the winner with `finetune runs --best`, and `finetune promote` it."
        print_note(f"The jobs leave out {', '.join(left_out)}, which the last to finish would overwrite. {cure}")
    print_documents([*manifest.others, *jobs])


def _parse(setting: str) -> tuple[str, list[Any]]:
    field, _, text = setting.partition("=")
    if not re.fullmatch(r"[\w-]+(\.[\w-]+|\[[0-9]+\])*", field) or not text.strip(" ,"):
        raise InputError(f"--set {setting!r} is not FIELD=A,B. Write it like training.learningRate=1e-4,3e-4.")
    (values,) = parse_documents(f"--set {field}", f"[{text}]")
    return field.removeprefix("spec."), list({json.dumps(each): each for each in values}.values())


def _suffix(combination: Json) -> str:
    """The end of a job's name that tells its values, such as lr0-0003-r8."""

    def word(field: str, value: Any) -> str:
        name = field.rpartition(".")[2]
        initials = name[0] + "".join(filter(str.isupper, name[1:]))
        if type(value) is float:
            return f"{initials}{value:g}"
        return f"{initials}{value}" if type(value) is int else json.dumps(value)

    words = "-".join(itertools.starmap(word, combination.items()))
    return re.sub(r"[^a-z0-9]+", "-", words.lower()).strip("-") or "none"


def _job(body: Json, combination: Json, suffix: str) -> Json:
    job = copy.deepcopy({key: body[key] for key in ("apiVersion", "kind", "metadata", "spec")})
    name = body["metadata"]["name"]
    metadata = {key: value for key, value in job["metadata"].items() if key in ("namespace", "labels", "annotations")}
    stem = name[: _LONGEST_NAME - len(suffix) - 1].rstrip("-.")
    job["metadata"] = {"name": f"{stem}-{suffix}"} | metadata
    job["metadata"]["labels"] = (metadata.get("labels") or {}) | {labels.SWEEP: name}
    if run_name := job["spec"].get("runName"):
        job["spec"]["runName"] = f"{run_name}-{suffix}"
    for field, value in combination.items():
        _put(job["spec"], field, copy.deepcopy(value))
    if problems := problems_of(job):
        given = ", ".join(f"{field}={json.dumps(value)}" for field, value in combination.items())
        raise InputError("\n".join(f"With {given}: {problem}" for problem in problems))
    return job


def _put(spec: Json, field: str, value: Any) -> None:
    """Sets a field of the spec by its path, or removes it if the value is None."""
    *parents, last = (int(each[1:-1]) if each[0] == "[" else each for each in re.findall(r"\[[0-9]+\]|[\w-]+", field))
    part: Any = spec
    try:
        for step in parents:
            if isinstance(part, dict) and part.get(step) is None and isinstance(step, str):
                if value is None:
                    return
                part[step] = {}
            part = part[step]
        if value is None and isinstance(part, dict):
            part.pop(last, None)
        else:
            part[last] = value
    except (LookupError, TypeError) as error:
        raise InputError(f"--set {field}: the manifest has no such place. An entry of a list must exist.") from error


def _leave_out_destinations(job: Json, swept: Json) -> list[str]:
    """A gate against the alias lets only a better run through, so then they stay."""
    evaluation = read_job(job).spec.evaluation
    if evaluation and evaluation.compares_with_alias:
        return []
    removed = []
    for field in _DESTINATIONS:
        before = copy.deepcopy(job["spec"])
        if not any(each.startswith(field) for each in swept):
            _put(job["spec"], field, None)
        removed += [field] * (job["spec"] != before)
    return removed
