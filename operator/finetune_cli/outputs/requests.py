"""Sends a request about stored runs to a trainer: on this machine, or in a pod if only a pod can reach them."""

from collections.abc import Iterator
from contextlib import contextmanager
from subprocess import Popen

from finetune_api import KIND
from finetune_api.protocol.replies import R
from finetune_api.protocol.requests import PLACE_FILE, PlaceRequest
from finetune_api.spec.uris import parse_uri
from finetune_cli.cluster.options import ClusterOptions, HelperPodOptions
from finetune_cli.display.output import InputError
from finetune_cli.outputs.locations import Location
from finetune_cli.trainer import Claims, open_workspace, read_replies, replies_of


def ask(
    location: Location,
    request: PlaceRequest,
    reply: type[R],
    claims: Claims,
    cluster: ClusterOptions,
    helper_pod: HelperPodOptions,
) -> R:
    """A request's one reply. A claim that no folder here stands for is reached on the cluster."""
    if location.job_name or _unmounted_claim(location, claims):
        return _ask_on_the_cluster(location, request, reply, cluster, helper_pod)
    with start_here(location, request, claims) as trainer:
        return next(replies_of(trainer, reply))


@contextmanager
def start_here(location: Location, request: PlaceRequest, claims: Claims) -> Iterator[Popen[str]]:
    if claim := _unmounted_claim(location, claims):
        raise InputError(f"{location.output} is on a claim. Say which folder stands for it: --claim {claim}=DIR")
    job, place = location.manifest_job, location.place()
    with open_workspace(claims, location.folder, job.spec if job else None) as workspace:
        place.scratch_dir, place.claims_dir = str(workspace.scratch), str(workspace.claims)
        with workspace.start(request, {PLACE_FILE: place.model_dump_json()}) as trainer:
            yield trainer


def _unmounted_claim(location: Location, claims: Claims) -> str | None:
    uri = parse_uri(location.output)
    return uri.container if uri.scheme == "pvc" and uri.container not in claims else None


def _ask_on_the_cluster(
    location: Location, request: PlaceRequest, reply: type[R], cluster: ClusterOptions, helper_pod: HelperPodOptions
) -> R:
    from finetune_cli.cluster.helper_pod import ask_in_a_pod, place_of_run  # the client takes a second to load
    from finetune_cli.cluster.session import Session, with_cluster
    from finetune_operator.kube.user_client import UserKube

    async def ask_through_a_job(kube: UserKube, namespace: str) -> R:
        """The pod takes the volumes and the identity of a job that has this output."""
        for body in await kube.find(KIND, namespace):
            own = place_of_run(body.get("status", {}).get("run", {}).get("uri", ""))
            has_the_output = own.output.rstrip("/") == location.output.rstrip("/")
            if own.run and (body["metadata"]["name"] == location.job_name if location.job_name else has_the_output):
                place = own if location.job_name else location.place(namespace)
                async with ask_in_a_pod(Session(kube, body), request, place, helper_pod) as lines:
                    return next(read_replies(lines, reply))
        if name := location.job_name:
            raise InputError(f"No FineTuneJob {name} has a run in the namespace {namespace}. See kubectl get ftj.")
        raise InputError(
            f"No FineTuneJob in the namespace {namespace} has the output {location.output}, so no pod can be made to "
            "reach it. Pass -n, or say with --claim NAME=DIR which folder here stands for the claim."
        )

    return with_cluster(cluster, ask_through_a_job)
