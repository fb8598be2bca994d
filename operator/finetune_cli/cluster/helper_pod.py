"""Reaches a job's output through a short-lived pod, since only the cluster can reach a claim or holds the keys."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from pydantic import ValidationError

from finetune_api.base import Json
from finetune_api.protocol import labels
from finetune_api.protocol.requests import Place, PlaceRequest
from finetune_api.reasons import JobError
from finetune_cli.cluster.options import HelperPodOptions
from finetune_cli.cluster.session import Session
from finetune_cli.display.output import InputError, print_note
from finetune_operator.job import Job, read_job
from finetune_operator.kube.client import ApiError
from finetune_operator.kube.user_client import UserKube
from finetune_operator.lifecycle.observation import read_claim
from finetune_operator.manifests.helper_pod import helper_pod
from finetune_operator.pod_templates import check_pod_templates
from finetune_operator.settings import Settings

_POLL_SECONDS = 0.3
_EXPLAIN_AFTER_SECONDS = 10
_START_SECONDS = 600  # a node may have to be made, and to pull the image
_FATAL_WAITS = ("ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")


def place_of_run(uri: str) -> Place:
    output, _, run = uri.rpartition("/")
    return Place(output=f"{output}/", run=run)


@asynccontextmanager
async def ask_in_a_pod(
    session: Session, request: PlaceRequest, place: Place, options: HelperPodOptions
) -> AsyncIterator[list[str]]:
    """Yields the pod's whole log, so that it waits for no pager. An InputError within gains a hint about the chart."""
    kube = session.kube
    settings = await _chart_settings(kube, options.operator_namespace, session.job.namespace)
    try:
        pod = await _pod(session, settings or Settings(fs_group=None), request, place, options.image)
        async with _temporary_pod(kube, pod):
            print_note(f"Reading the run folder through the pod {pod['metadata']['name']}.")
            await _wait_for_its_start(kube, pod)
            lines = kube.log(session.job.namespace, pod["metadata"]["name"], labels.CONTAINER, follow="true")
            log = [line async for line in lines]
        yield log
    except JobError as error:
        raise InputError(f"The run folder cannot be reached until the spec is mended: {error.message}") from error
    except InputError as error:
        if settings:
            raise
        raise InputError(
            f"{error}\nThe chart's jobDefaults and caBundle were left out, since its ConfigMap was not found in the "
            f"namespace {options.operator_namespace}, or may not be listed. If the run folder needs them, pass "
            "--operator-namespace, or ask for that right."
        ) from error


async def _chart_settings(kube: UserKube, operator_namespace: str, namespace: str) -> Settings | None:
    """From the operator's namespace alone: whoever could plant them could have a pod run with this job's secrets."""
    with suppress(ApiError):
        selector = "app.kubernetes.io/name=finetune-operator"
        for body in await kube.find("ConfigMap", operator_namespace, labelSelector=selector):
            with suppress(LookupError, ValidationError):
                settings = Settings.model_validate_json(body["data"]["settings.json"])
                if namespace in (settings.watch_namespaces or [namespace]):
                    return settings
    return None


async def _pod(session: Session, settings: Settings, request: PlaceRequest, place: Place, image: str | None) -> Json:
    job = read_job(session.body, settings.job_defaults)
    check_pod_templates(job.spec)
    run, ledger = job.status.run, job.status.ledger
    assert run
    # The operator's image for CPU pods is the smallest, and of its release even if the run is older.
    image = image or job.spec.image or (ledger.cpu_image if ledger else None) or run.image
    name = f"{job.name[:42].replace('.', '-').rstrip('-')}-{request.command}-{secrets.token_hex(4)}"
    build = partial(helper_pod, job, settings, request, place, name=name, image=image)
    pod = build(near_devices=False)
    return build(near_devices=True) if await _is_tied_to_nodes(session.kube, job, pod) else pod


async def _is_tied_to_nodes(kube: UserKube, job: Job, pod: Json) -> bool:
    tied = False
    for volume in pod["spec"]["volumes"]:
        if name := volume.get("persistentVolumeClaim", {}).get("claimName"):
            try:
                body = await kube.get("PersistentVolumeClaim", job.namespace, name)
            except ApiError:
                return True
            if body is None:
                raise InputError(f"The claim {name}, which {job.name} mounts, is gone. Restore it.")
            claim = read_claim(body)
            tied = tied or not (claim.bound and claim.shared)
    return tied


@asynccontextmanager
async def _temporary_pod(kube: UserKube, pod: Json) -> AsyncIterator[None]:
    """Creates the pod and removes it. Ctrl-C cuts neither short, or the creation could arrive after the removal."""
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    creation = asyncio.create_task(kube.create(pod))

    async def remove() -> None:
        await asyncio.wait([creation])
        if isinstance(refusal := creation.exception(), ApiError) and 400 <= refusal.code < 500:
            return
        try:
            await kube.delete("Pod", namespace, name, {})
        except ApiError as error:
            print_note(f"The pod is left behind ({error.message}). Remove it: kubectl -n {namespace} delete pod {name}")

    try:
        try:
            await asyncio.shield(creation)
        except ApiError as error:
            if error.code not in (400, 403, 422):
                raise
            raise InputError(f"A pod to reach the run folder is refused: {error.message}") from error
        yield
    finally:
        removal = asyncio.create_task(remove())
        try:
            await asyncio.shield(removal)
        finally:
            await removal


async def _wait_for_its_start(kube: UserKube, pod: Json) -> None:
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    began, told, next_look = time.monotonic(), "", _EXPLAIN_AFTER_SECONDS
    while body := await kube.get("Pod", namespace, name):
        status = body.get("status", {})
        states = {each["name"]: each.get("state", {}) for each in status.get("containerStatuses") or []}
        if states.get(labels.CONTAINER, {}).keys() & {"running", "terminated"}:
            return
        for container in (status.get("initContainerStatuses") or []) + (status.get("containerStatuses") or []):
            if (waiting := container.get("state", {}).get("waiting", {})).get("reason") in _FATAL_WAITS:
                cure = "Name another with --image." if "Image" in waiting["reason"] else "Restore what it names."
                raise InputError(f"The pod {name} cannot start: {waiting.get('message') or waiting['reason']}. {cure}")
        if status.get("phase") == "Failed":
            raise InputError(f"The pod {name} failed: {status.get('message') or 'an init container did'}. Try again.")
        if (waited := time.monotonic() - began) >= next_look:
            next_look += _EXPLAIN_AFTER_SECONDS
            if (obstacle := await _why_it_waits(kube, body)) != told:
                print_note(f"Waiting for the pod: {(told := obstacle)}")
            if waited >= _START_SECONDS:
                raise InputError(f"The pod {name} did not start in {_START_SECONDS} s: {told}")
        await asyncio.sleep(_POLL_SECONDS)
    raise InputError(f"The pod {name} was deleted before it started. Try again.")


async def _why_it_waits(kube: UserKube, pod: Json) -> str:
    metadata = pod["metadata"]
    with suppress(ApiError):
        events = await kube.find("Event", metadata["namespace"], fieldSelector=f"involvedObject.uid={metadata['uid']}")
        if events:  # their names grow with time
            return str(max(events, key=lambda event: event["metadata"]["name"]).get("message"))
    return f"it is {pod.get('status', {}).get('phase', 'Pending')}"
