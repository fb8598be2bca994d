"""Whether claims can be made here, and whether the job's are usable."""

from finetune_api.base import Json
from finetune_api.spec import JobSpec
from finetune_cli.doctor.cluster_state import ClusterState, name_of
from finetune_cli.doctor.findings import Finding, Level, listed, not_allowed
from finetune_operator.lifecycle.inputs import needs_sharing
from finetune_operator.lifecycle.observation import read_claim
from finetune_operator.pod_templates import claims_of

_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_OR_A_BUCKET = "or keep output.uri in a bucket."


def check(cluster: ClusterState, spec: JobSpec) -> list[Finding]:
    classes, claims = cluster.objects["StorageClass"], cluster.objects["PersistentVolumeClaim"]
    wanted = claims_of(spec, "prepare")
    if not wanted:
        return [_check_classes(classes)]
    if claims is None:
        return [not_allowed("storage", "list this namespace's claims")]
    by_name = {name_of(each): each for each in claims}
    return [
        _check_claim(name, field, by_name[name], classes, spec) if name in by_name else _missing(name, field, classes)
        for name, field in wanted.items()
    ]


def _check_classes(classes: list[Json] | None) -> Finding:
    if classes is None:
        return not_allowed("storage", "list storage classes")
    if not classes:
        cure = f"Install a CSI driver, bind claims to volumes by hand, {_OR_A_BUCKET}"
        return Finding("storage", Level.WARNING, "There is no StorageClass, so a new claim gets no volume.", cure)
    names = [name_of(each) for each in classes]
    defaults = [each for each in classes if each["metadata"].get("annotations", {}).get(_IS_DEFAULT) == "true"]
    if not defaults:
        cure = f"Give each claim a storageClassName, {_OR_A_BUCKET}"
        return Finding("storage", Level.WARNING, f"No StorageClass is the default; there are {listed(names)}.", cure)
    default = max(defaults, key=lambda each: each["metadata"].get("creationTimestamp", ""))  # as Kubernetes chooses
    return Finding(
        "storage",
        Level.OK,
        f"The default StorageClass is {name_of(default)} ({default['provisioner']}), of {listed(names)}. "
        "Several nodes need a ReadWriteMany claim or a bucket.",
    )


def _missing(name: str, field: str, classes: list[Json] | None) -> Finding:
    """Only a warning, since a manifest often brings its claim along."""
    cure = "Create it, unless the manifest does."
    if classes is not None and (general := _check_classes(classes)).level != Level.OK:
        cure += f" {general.message} {general.cure}"
    return Finding("storage", Level.WARNING, f"{field} names the claim {name}, which is not in this namespace.", cure)


def _check_claim(name: str, field: str, body: Json, classes: list[Json] | None, spec: JobSpec) -> Finding:
    claim = read_claim(body, {name_of(each): each for each in classes or []})
    if name in claims_of(spec, "train") and needs_sharing(claim, field, spec):
        message = f"Only one node can mount the claim {name}, but compute.nodes is {spec.compute.nodes}."
        return Finding("storage", Level.PROBLEM, message, "Use a ReadWriteMany claim, a bucket, or one node.")
    if claim.bound or claim.waits_for_a_pod:
        state = "is bound" if claim.bound else "gets its volume where the job's first pod runs"
        return Finding("storage", Level.OK, f"The claim {name} {state}.")
    if classes is None:
        return not_allowed("storage", f"list storage classes, which tell whether the claim {name} will get a volume")
    storage_class = body["spec"].get("storageClassName") or "none"
    message = f"The claim {name} has no volume. Its class is {storage_class}."
    return Finding("storage", Level.PROBLEM, message, f"See kubectl describe pvc {name}, and check that class.")
