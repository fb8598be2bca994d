"""The package's functions. Each does what the command of its kind does, and returns the API's own models."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from finetune_api import API_VERSION, KIND
from finetune_api.base import Json
from finetune_api.protocol.replies import Evaluated, RunList, RunSummary
from finetune_api.protocol.requests import AnswerRows, ListRuns
from finetune_api.reasons import Reason
from finetune_api.spec import JobSpec
from finetune_api.status.job import JobStatus, Phase
from finetune_api.status.reports import Result
from finetune_cli.cluster.options import ClusterOptions, HelperPodOptions
from finetune_cli.display.output import InputError
from finetune_cli.local.run import run_here
from finetune_cli.local.trainer import local_trainer
from finetune_cli.manifest.files import ManifestFile, manifest_of, read_manifest_file
from finetune_cli.outputs.answering import answer_rows
from finetune_cli.outputs.locations import parse_location
from finetune_cli.outputs.requests import ask
from finetune_cli.trainer import Claims

if TYPE_CHECKING:
    from finetune_operator.kube.user_client import UserKube

FilePath = str | os.PathLike[str]
Manifest = FilePath | Mapping[str, Any] | JobSpec  # a file, a whole FineTuneJob, or a spec
_CONFLICTS = 5


class FineTuneError(Exception):
    """A mistake in the input, or a job that failed. The message names the cure."""

    def __init__(
        self, message: str, reason: str | None = None, result: Result | None = None, status: JobStatus | None = None
    ) -> None:
        super().__init__(message)
        self.reason, self.result, self.status = reason, result, status


def submit(
    manifest: Manifest,
    *,
    name: str | None = None,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | None = None,
) -> str:
    """Creates the job and its file's ConfigMaps on the cluster, or edits them. Returns its name."""
    from finetune_cli.cluster.session import with_cluster  # the Kubernetes client takes a second to load

    with _translating_errors():
        file = _read(manifest, name)
        job = file.only_job()
        if foreign := [each["kind"] for each in file.others if each["kind"] != "ConfigMap"]:
            raise InputError(f"{file.name} holds a {foreign[0]}. submit takes a job and ConfigMaps; use kubectl apply.")
        written = file.jobs[0]["metadata"].get("namespace")
        if namespace and written and namespace != written:
            raise InputError(f"metadata.namespace is {written}, but namespace is {namespace}. Remove one.")

        async def create_all(kube: "UserKube", chosen: str) -> None:
            for body in [*file.others, *file.jobs]:
                await _create_or_replace(kube, body | {"metadata": body["metadata"] | {"namespace": chosen}})

        with_cluster(ClusterOptions(namespace or written, context, kubeconfig), create_all)
    return job.name


def wait(
    name: str,
    *,
    timeout: float | None = None,
    check: bool = True,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | None = None,
) -> JobStatus:
    """Returns the status once the job has ended. Raises TimeoutError, and with `check` FineTuneError if it failed."""
    from finetune_cli.cluster.session import Session, has_ended, with_job

    async def until_its_end(session: Session) -> JobStatus:
        async with asyncio.timeout(timeout):
            return (await session.until(has_ended)).status

    with _translating_errors():
        status = with_job(ClusterOptions(namespace, context, kubeconfig), name, until_its_end)
    if check and status.phase == Phase.FAILED:
        raise FineTuneError(f"{status.reason}: {status.message}", status.reason, status.result, status)
    return status


def run(
    manifest: Manifest, *, name: str | None = None, claims: Mapping[str, FilePath] | None = None, check: bool = True
) -> Result:
    """Trains on this machine. With `check`, a failed gate raises FineTuneError, as any other failure does."""
    with (
        _translating_errors(),
        local_trainer(_read(manifest, name), _folders(claims), needs="everything") as trainer,
    ):
        result, _ = run_here(trainer)
    if check and (gate := result.failed_gate):
        raise FineTuneError(f"{Reason.GATE_FAILED}: {gate.message}", Reason.GATE_FAILED, result)
    return result


def evaluate(
    run: FilePath,
    file: FilePath,
    *,
    model: str | None = None,
    like: FilePath | None = None,
    scorers: Sequence[str] = (),
    rows: int | None = None,
    only_tuned: bool = False,
    max_new_tokens: int | None = None,
    claims: Mapping[str, FilePath] | None = None,
) -> Evaluated:
    """Scores a run on the rows of a file. With `model`, `run` is the URL of a server that has that model."""
    request = AnswerRows(
        command="evaluate",
        file=os.fspath(file),
        scorers=list(scorers),
        rows=rows,
        only_tuned=only_tuned,
        max_new_tokens=max_new_tokens,
    )
    with _translating_errors():
        replies = answer_rows(os.fspath(run), model, os.fspath(like) if like else None, request, _folders(claims))
        (result,) = (each for each in replies if isinstance(each, Evaluated))
    return result


def predict(
    run: FilePath,
    file: FilePath,
    *,
    model: str | None = None,
    like: FilePath | None = None,
    max_new_tokens: int | None = None,
    claims: Mapping[str, FilePath] | None = None,
) -> list[Json]:
    """Each row of a file, with the model's answer under "prediction". `run` and `model` are as for `evaluate`."""
    request = AnswerRows(command="predict", file=os.fspath(file), max_new_tokens=max_new_tokens)
    with _translating_errors():
        replies = answer_rows(os.fspath(run), model, os.fspath(like) if like else None, request, _folders(claims))
        return [each for each in replies if isinstance(each, dict)]


def runs(
    uri: FilePath,
    *,
    claims: Mapping[str, FilePath] | None = None,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | None = None,
) -> list[RunSummary]:
    """The runs under a job's output.uri, oldest first."""
    cluster = ClusterOptions(namespace, context, kubeconfig)
    with _translating_errors():
        location = parse_location(os.fspath(uri), is_a_run=False)
        return ask(location, ListRuns(), RunList, _folders(claims), cluster, HelperPodOptions()).runs


def _read(manifest: Manifest, name: str | None) -> ManifestFile:
    if isinstance(manifest, str | os.PathLike):
        file = read_manifest_file(os.fspath(manifest))
    else:
        body = manifest.as_written() if isinstance(manifest, JobSpec) else dict(manifest)
        if "spec" not in body:
            if name is None:
                raise InputError("A spec has no name of its own. Pass name.")
            body = {"apiVersion": API_VERSION, "kind": KIND, "spec": body}
        file = manifest_of("The manifest", [body])  # whose paths then start from the working folder
    for job in file.jobs if name else ():
        job["metadata"] = (job.get("metadata") or {}) | {"name": name}
    return file


async def _create_or_replace(kube: "UserKube", body: Json) -> None:
    """The whole spec is replaced, so that a field which is left out is gone, while others' labels stay."""
    ours = body["metadata"]
    for _ in range(_CONFLICTS):
        if (stored := await kube.get(body["kind"], ours["namespace"], ours["name"])) is None:
            if await kube.create(body):
                return
            continue
        theirs = stored["metadata"]
        merged = {key: (theirs.get(key) or {}) | (ours.get(key) or {}) for key in ("labels", "annotations")}
        if await kube.replace(body | {"metadata": theirs | merged}):
            return
    raise InputError(f"{ours['name']} kept changing while it was being edited. Try again.")


def _folders(claims: Mapping[str, FilePath] | None) -> Claims:
    return {name: Path(folder).expanduser() for name, folder in (claims or {}).items()}


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        reason = str(error).partition(":")[0]
        raise FineTuneError(str(error), reason if reason in list(Reason) else None) from None
