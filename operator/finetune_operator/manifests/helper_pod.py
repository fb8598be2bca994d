"""The short-lived pod through which a command reaches a job's output. It is one object, so nothing is left behind."""

from dataclasses import replace

from finetune_api import GROUP
from finetune_api.base import Json
from finetune_api.protocol import job_file, labels
from finetune_api.protocol.job_file import Holder
from finetune_api.protocol.requests import MODULE, PLACE_FILE, REQUEST_FILE, Place, PlaceRequest
from finetune_api.spec import JobSpec
from finetune_api.spec.secrets import Secrets
from finetune_api.spec.uris import parse_uri
from finetune_api.status.job import Workload
from finetune_operator.job import Job
from finetune_operator.manifests.blueprint import Blueprint
from finetune_operator.manifests.pods import cpu_pod, prefer_hosts
from finetune_operator.settings import Settings

_LIFE_SECONDS = 900  # ends it even if the command was killed
_RESOURCES = {"requests": {"cpu": "50m", "memory": "256Mi"}, "limits": {"memory": "2Gi"}}


def helper_pod(
    job: Job, settings: Settings, request: PlaceRequest, place: Place, *, name: str, image: str, near_devices: bool
) -> Json:
    """As the publish pod, with the job's identity, volumes and environment, less what only its inputs need."""
    spec = _with_only_the_outputs_secret(job.spec, place.output)
    blueprint = Blueprint(
        job=replace(job, parsed_spec=spec),
        workload=Workload(role="publish", name=name, size=1, image=image, created_at=0),
        run_name=place.run,
        holder=Holder(owner=request.command, attempt=0),
        settings=settings,
        near_devices=near_devices,
    )
    template = cpu_pod(blueprint)
    pod, metadata = template["spec"], template["metadata"] | blueprint.metadata
    # With a workload's label, the operator would remove it as a leftover.
    kept = {key: value for key, value in template["metadata"]["labels"].items() if key != labels.WORKLOAD}
    metadata["labels"] = kept | {labels.ROLE: request.command, "app.kubernetes.io/managed-by": "finetune-command"}
    pod |= {"activeDeadlineSeconds": _LIFE_SECONDS, "terminationGracePeriodSeconds": 1}

    container = next(each for each in pod["containers"] if each["name"] == labels.CONTAINER)
    container.pop("args", None)
    container["command"] = ["python", "-m", MODULE]
    container |= {"image": image, "resources": _RESOURCES}
    _mount_only_the_output(spec, pod, container, writes=request.writes)
    files = {REQUEST_FILE: request.model_dump_json(), PLACE_FILE: place.model_dump_json()}
    _carry_files_in_annotations(blueprint, files, metadata, pod)
    if near_devices:  # a ReadWriteOnce claim that is in use can be mounted on its node alone
        prefer_hosts(pod, "podAffinity", {labels.JOB: job.name})
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}


def _with_only_the_outputs_secret(spec: JobSpec, output: str) -> JobSpec:
    """Any other, such as the Hub's token or the judge's key, may be long gone, and would keep the pod from starting."""
    needed = store.secret if (store := parse_uri(output).store) else None
    secrets = Secrets.model_validate({key: value for key, value in spec.secrets.as_written().items() if key == needed})
    now = spec.output.model_copy(update={"uri": output})  # the spec may have been edited since the run
    return spec.model_copy(update={"secrets": secrets, "evaluation": None, "output": now})


def _mount_only_the_output(spec: JobSpec, pod: Json, container: Json, *, writes: bool) -> None:
    """The model's claim or the cache's may be long gone too. Those of the job's own pod templates stay."""
    paths = {f"{job_file.CLAIMS_DIR}/{name}" for name, field in spec.containers("pvc").items() if field != "output.uri"}
    mounts = container["volumeMounts"] = [each for each in container["volumeMounts"] if each["mountPath"] not in paths]
    claims = {each["name"] for each in pod["volumes"] if "persistentVolumeClaim" in each}
    unused = {name for name in claims if name.startswith("finetune-claim-")} - {each["name"] for each in mounts}
    pod["volumes"] = [each for each in pod["volumes"] if each["name"] not in unused]
    for mount in mounts:
        if mount["name"] in claims and not writes:
            mount["readOnly"] = True


def _carry_files_in_annotations(blueprint: Blueprint, files: dict[str, str], metadata: Json, pod: Json) -> None:
    if blueprint.settings.ca_bundle:
        files[job_file.CA_FILE] = blueprint.settings.ca_bundle
    metadata["annotations"] |= {f"{GROUP}/{name}": text for name, text in files.items()}
    items = [{"path": name, "fieldRef": {"fieldPath": f"metadata.annotations['{GROUP}/{name}']"}} for name in files]
    for volume in pod["volumes"]:
        if volume.get("configMap", {}).get("name") == blueprint.workload.name:
            del volume["configMap"]
            volume["downwardAPI"] = {"items": items}
