"""What a pod mounts."""

from finetune_api.base import Json
from finetune_api.catalog.traits import ROLES
from finetune_api.protocol import job_file
from finetune_api.quantities import format_bytes
from finetune_operator.manifests.blueprint import Blueprint
from finetune_operator.planning.pod import shared_memory_bytes
from finetune_operator.pod_templates import claims_of


def add_volumes(blueprint: Blueprint, pod: Json, container: Json) -> None:
    """Runs after the user's template is merged in, so that a volume or a mount of theirs is never doubled."""
    spec, role = blueprint.spec, blueprint.workload.role
    volumes, mounts = pod.setdefault("volumes", []), container.setdefault("volumeMounts", [])

    def mount(path: str, name: str, source: Json, **options: object) -> None:
        if any(each.get("mountPath", "").rstrip("/") == path for each in mounts):
            return
        if not any(each.get("name") == name for each in volumes):
            volumes.append({"name": name, **source})
        mounts.append({"name": name, "mountPath": path, **options})

    scratch: Json = {"emptyDir": {"sizeLimit": str(spec.compute.scratch)} if spec.compute.scratch else {}}
    mount(job_file.CONFIG_DIR, "finetune-config", {"configMap": {"name": blueprint.workload.name}}, readOnly=True)
    mount(job_file.STATE_DIR, "finetune-state", {"emptyDir": {}})
    mount(job_file.SCRATCH_DIR, "finetune-scratch", scratch)
    mount("/tmp", "finetune-tmp", {"emptyDir": {}})
    if ROLES[role].trains:
        in_memory = {"medium": "Memory", "sizeLimit": format_bytes(shared_memory_bytes(spec))}
        mount("/dev/shm", "finetune-shm", {"emptyDir": in_memory})
    if key_file := spec.secrets.gcs:
        secret = {"secretName": key_file.name, "items": [{"key": key_file.key, "path": "key.json"}]}
        mount(job_file.GCS_KEY_DIR, "finetune-gcs", {"secret": secret}, readOnly=True)
    if ROLES[role].reads_sources:
        for index, name in enumerate(spec.containers("configmap")):
            path = f"{job_file.CONFIG_MAPS_DIR}/{name}"
            mount(path, f"finetune-data-{index}", {"configMap": {"name": name}}, readOnly=True)

    # The kubelet never starts a pod that has one claim under two volume names.
    by_claim = {(each.get("persistentVolumeClaim") or {}).get("claimName"): each.get("name") for each in volumes}
    for index, (claim, field) in enumerate(claims_of(spec, role).items()):
        if field not in ("podTemplate", "cpuPodTemplate"):
            name = by_claim.get(claim) or f"finetune-claim-{index}"
            read_only = field not in ("cache.uri", "output.uri")
            # The kubelet goes by the volume's flag, not the mount's, when it gives every file to the fsGroup.
            source = {"persistentVolumeClaim": {"claimName": claim} | ({"readOnly": True} if read_only else {})}
            mount(f"{job_file.CLAIMS_DIR}/{claim}", name, source, readOnly=read_only)
