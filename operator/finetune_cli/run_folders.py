"""Where `runs`, `promote` and `chat` find runs, and the trainer's process that opens them: here, or in a pod."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from finetune_api import KIND
from finetune_api.harmless_text import one_line
from finetune_api.identity import changed_defaults, run_name
from finetune_api.protocol import job_file, run_commands
from finetune_api.protocol.job_file import Holder, JobFile
from finetune_api.protocol.run_commands import Reply, Request, reply_in
from finetune_api.reasons import gist
from finetune_api.spec import JobSpec
from finetune_api.spec.uris import join_uri, parse_uri
from finetune_cli.cluster.options import ClusterOptions, HelperPodOptions, names_a_job
from finetune_cli.display.output import InputError
from finetune_cli.local.trainer import check_the_trainer_is_installed, parse_claim
from finetune_cli.manifest.files import read_manifest_file

_MANIFESTS = (".yaml", ".yml", ".json")
_WRITABLE = ("path", "pvc", "s3", "gs", "az", "yt")


@dataclass(frozen=True)
class Access:
    """The options by which a command reaches a claim."""

    claims: list[str] = field(default_factory=list)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)
    helper_pod: HelperPodOptions = field(default_factory=HelperPodOptions)


@dataclass(frozen=True)
class Place:
    output: str = ""
    run: str = ""  # its folder's name, or an alias
    job: str | None = None  # a FineTuneJob, which names the rest
    spec: JobSpec | None = None  # a manifest's
    name: str = ""  # and its job's
    folder: Path = field(default_factory=Path.cwd)  # what relative paths start from


def place_of(text: str, *, is_a_run: bool) -> Place:
    if names_a_job(text) and not Path(text).exists():
        return Place(job=text.partition("/")[2])
    if text.endswith(_MANIFESTS) and "://" not in text and not Path(text).is_dir():
        job = read_manifest_file(text).only_job()
        name = run_name(job.namespace, job.name, job.spec)
        return Place(job.spec.output.uri, name, spec=job.spec, name=job.name, folder=Path(text).absolute().parent)
    uri = text if "://" in text else os.path.abspath(text)  # noqa: PTH100 (it keeps an alias's own name)
    with suppress(ValueError):
        if text and parse_uri(uri).scheme in _WRITABLE:
            if not is_a_run:
                return Place(uri)
            output, _, name = uri.rstrip("/").rpartition("/")
            parse_uri(f"{output}/")
            return Place(output or "/", name)
    wanted = "a run folder, an alias" if is_a_run else "a job's output.uri"
    raise InputError(
        f"{one_line(text) or 'An empty name'} is no place of runs. Name {wanted}, a manifest, or ftj/NAME."
    )


def ask(place: Place, request: Request, access: Access) -> Reply:
    """A claim that no --claim stands for is reached on the cluster."""
    if place.job or _unmounted_claim(place, access):
        return _ask_on_the_cluster(place, request, access)
    with trainer_process(place, request, access) as process:
        return read_reply(process)


@contextmanager
def trainer_process(place: Place, request: Request, access: Access) -> Iterator["subprocess.Popen[str]"]:
    if claim := _unmounted_claim(place, access):
        raise InputError(f"{place.output} is on a claim. Say which folder stands for it: --claim {claim}=DIR")
    check_the_trainer_is_installed()
    with tempfile.TemporaryDirectory(prefix="finetune-") as name:
        folder = Path(name)
        (claims := folder / "claims").mkdir()
        for claim, path in dict(map(parse_claim, access.claims)).items():
            (claims / Path(claim).name).symlink_to(path.absolute())
        bare = {"model": {"uri": "/"}, "dataset": {"uri": "/"}, "output": {"uri": join_uri(place.output, "")}}
        job = JobFile(
            name=request.command,
            run_name=place.run,
            holder=Holder(owner=request.command, attempt=0),
            spec=place.spec or JobSpec.model_validate(bare),
            scratch_dir=str(folder / "scratch"),
            claims_dir=str(claims),
        )
        (folder / job_file.JOB_FILE).write_text(json.dumps(job.to_json()))
        command = [sys.executable, "-P", "-m", run_commands.MODULE, _about(place, request).model_dump_json()]
        command += [f"--config={folder}", f"--state={folder}"]
        given = {each.name: each.value for each in job.spec.env if each.value is not None}
        pipe, environment = subprocess.PIPE, os.environ | {"PYTHONUTF8": "1"} | given
        with subprocess.Popen(
            command, cwd=place.folder, env=environment, stdin=pipe, stdout=pipe, encoding="utf-8", process_group=0
        ) as process:
            try:
                yield process
            finally:
                process.kill()


def _about(place: Place, request: Request) -> Request:
    """A manifest names its run by a hash, which two runs may share."""
    if place.spec is None or place.spec.run_name or request.command == "runs":
        return request
    return request.model_copy(update={"changed_defaults": changed_defaults(place.spec)})


def read_reply(process: "subprocess.Popen[str]") -> Reply:
    assert process.stdout
    return _checked(reply_in(process.stdout), [])


def _from_a_log(lines: list[str]) -> Reply:
    return _checked(reply_in(lines), lines)


def _checked(reply: Reply | None, lines: list[str]) -> Reply:
    if reply and reply.error:
        raise InputError(reply.error)
    if reply:
        return reply
    if any(f"No module named {run_commands.MODULE}" in line for line in lines):
        raise InputError("The job's image is too old for this command. Name a newer trainer image with --image.")
    raise InputError(f"The trainer ended with no answer. {one_line(gist(''.join(lines[-1:])))}".strip())


def _unmounted_claim(place: Place, access: Access) -> str | None:
    uri = parse_uri(place.output)
    is_mounted = uri.scheme != "pvc" or uri.container in dict(map(parse_claim, access.claims))
    return None if is_mounted else uri.container


def _ask_on_the_cluster(place: Place, request: Request, access: Access) -> Reply:
    from finetune_cli.cluster.output_pod import (
        Reader,
        output_of,  # the Kubernetes client takes a second to load
    )
    from finetune_cli.cluster.session import Session, with_cluster
    from finetune_operator.kube.user_client import UserKube
    from finetune_operator.manifests.helper_pod import Errand

    async def visit(kube: UserKube, namespace: str) -> Reply:
        """The pod takes a job's volumes and identity. A manifest's run is named by the namespace that it ran in."""
        for body in await kube.find(KIND, namespace):
            output, _, _ = body.get("status", {}).get("run", {}).get("uri", "").rpartition("/")
            if output and (body["metadata"]["name"] == place.job or output == place.output.rstrip("/")):
                name = run_name(namespace, place.name, place.spec) if place.spec else place.run or None
                errand = Errand(
                    request.command,
                    run_commands.MODULE,
                    _about(place, request).to_json(),
                    name,
                    writes=bool(request.alias),
                )
                return await output_of(
                    Session(kube, body),
                    errand,
                    Reader(access.helper_pod.image, access.helper_pod.operator_namespace),
                    _from_a_log,
                )
        if place.job:
            raise InputError(f"No FineTuneJob {place.job} has a run in the namespace {namespace}. See kubectl get ftj.")
        raise InputError(
            f"No FineTuneJob in the namespace {namespace} has the output {place.output}, so no pod can be made to "
            "reach it. Pass -n, or say with --claim NAME=DIR which folder here stands for the claim."
        )

    return with_cluster(access.cluster, visit)
