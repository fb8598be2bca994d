"""Whether there are nodes with the job's devices, and whether their drivers suit the image."""

from collections import Counter

from finetune_api.catalog.cuda_builds import CUDA_BUILDS, CudaBuild
from finetune_api.quantities import describe_bytes
from finetune_api.spec import JobSpec
from finetune_cli.display.output import counted
from finetune_cli.doctor.cluster_state import ClusterState, name_of
from finetune_cli.doctor.findings import Finding, Level, listed, not_allowed
from finetune_operator.lifecycle.scheduling.obstacles import missing_kind
from finetune_operator.planning.nodes import Node, amount, device_bytes, nodes_for, pods_per_card, read_node
from finetune_operator.settings import Settings

# A node has these for its card's sake, whether or not a device plugin runs on it.
_SIGNS_OF_A_GPU = (
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/pci-10de.present",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "kubernetes.azure.com/accelerator",
)
_DRIVER_LABELS = ("nvidia.com/cuda.driver-version.major", "nvidia.com/cuda.driver.major")


def check(cluster: ClusterState, spec: JobSpec, settings: Settings) -> list[Finding]:
    compute = spec.compute
    if compute.device.is_host:
        return [Finding("devices", Level.OK, "The job needs no device.")]
    if compute.device_class:
        findings, names = _check_class(cluster, compute.device_class)
    elif cluster.objects["Node"] is None:
        return [not_allowed("devices", "list nodes, so devices and drivers were not looked at")]
    else:
        findings, names = _check_resource(cluster, spec)
    nodes = [read_node(body) for body in cluster.objects["Node"] or [] if name_of(body) in names]
    has_our_image = not (spec.image or compute.accelerator in settings.trainer_images)
    if compute.device.runs_cuda and nodes and has_our_image:
        findings.append(_check_drivers(nodes, settings))
    return findings


def _check_class(cluster: ClusterState, name: str) -> tuple[list[Finding], set[str]]:
    classes, slices = cluster.objects["DeviceClass"], cluster.objects["ResourceSlice"]
    if "DeviceClass" not in cluster.served and (absent := missing_kind("ResourceClaimTemplate")):
        return [Finding("devices", Level.PROBLEM, absent.cause, absent.cure)], set()
    if classes is None or slices is None:
        return [not_allowed("devices", "list DeviceClasses and ResourceSlices")], set()
    if name not in (names := [name_of(each) for each in classes]):
        message = f"There is no DeviceClass {name}. The cluster has {listed(names) or 'none'}."
        cure = "Correct compute.deviceClass, or install its driver."
        return [Finding("devices", Level.PROBLEM, message, cure)], set()
    # A class selects its devices with CEL, which nearly always names their driver.
    selectors = str(classes[names.index(name)]["spec"].get("selectors", ""))
    ours = [each["spec"] for each in slices if not selectors or each["spec"]["driver"] in selectors]
    if count := sum(len(each.get("devices") or []) for each in ours):
        message = f"The driver of the DeviceClass {name} publishes {counted(count, 'device')}."
        return [Finding("devices", Level.OK, message)], {each.get("nodeName") for each in ours}
    cure = "Start its driver, unless an autoscaler adds such nodes on demand."
    return [Finding("devices", Level.WARNING, f"No ResourceSlice has a device of the class {name}.", cure)], set()


def _check_resource(cluster: ClusterState, spec: JobSpec) -> tuple[list[Finding], set[str]]:
    compute, resource = spec.compute, spec.compute.device_resource or ""
    nodes = [read_node(body) for body in cluster.objects["Node"] or []]
    offering = [node for node in nodes if amount(node, resource)]
    if not offering:
        return [_explain_absence(cluster, nodes, resource)], set()
    kinds = Counter(_describe(node, resource) for node in offering)
    findings = [Finding("devices", Level.OK, f"{counted(count, 'node')} with {kind}.") for kind, count in kinds.items()]
    # A queue's flavor brings its own selector and tolerations.
    usable = offering if compute.queue else nodes_for(spec, offering)
    pods = sum(int(amount(node, resource)) // compute.devices_per_node for node in usable)
    if pods < compute.nodes:
        taints = sorted({taint["key"] for node in offering for taint in node.taints} - {resource})
        message = (
            f"The job needs {counted(compute.nodes, 'pod')} with {compute.devices_per_node} {resource}, and the nodes "
            f"that it may use have room for {pods}." + (f" Some are tainted with {listed(taints)}." if taints else "")
        )
        if compute.min_nodes and pods >= compute.min_nodes:
            message += f" With compute.minNodes {compute.min_nodes} it can train on those, if the model fits them."
        cure = "Unless an autoscaler adds nodes: ask for less, or check podTemplate's nodeSelector and tolerations."
        findings.append(Finding("devices", Level.WARNING, message, cure))
    return findings, {node.name for node in usable or offering}


def _describe(node: Node, resource: str) -> str:
    product = node.labels.get("nvidia.com/gpu.product") or node.labels.get("cloud.google.com/gke-accelerator")
    size, sharers = device_bytes(node, resource), pods_per_card(node, resource)
    details = [product, size and describe_bytes(size), sharers > 1 and f"each card shared by {sharers} pods"]
    told = ", ".join(str(each) for each in details if each)
    return f"{amount(node, resource):.0f} {resource}" + (f" ({told})" if told else "")


def _explain_absence(cluster: ClusterState, nodes: list[Node], resource: str) -> Finding:
    vendor = resource.partition("/")[0]
    others = {name for node in nodes for name in node.allocatable if name.startswith(vendor) and amount(node, name)}
    classes = [name_of(each) for each in cluster.objects["DeviceClass"] or [] if vendor in name_of(each)]
    idle = [node.name for node in nodes if vendor == "nvidia.com" and node.labels.keys() & set(_SIGNS_OF_A_GPU)]
    message = f"No node offers {resource}"
    if others:
        cure = "Set compute.resourceName to the one that you want."
        return Finding("devices", Level.WARNING, f"{message}, but some offer {listed(sorted(others))}.", cure)
    if classes:
        cure = "Set compute.deviceClass, in the job or in the chart's jobDefaults."
        return Finding("devices", Level.WARNING, f"{message}, but there is the DeviceClass {listed(classes)}.", cure)
    if idle:
        cure = "Install NVIDIA's driver and device plugin on them, such as with the GPU Operator."
        return Finding("devices", Level.PROBLEM, f"{message}, though the labels of {listed(idle)} tell of GPUs.", cure)
    cure = "Add such nodes, unless an autoscaler does on demand; or set compute.accelerator to cpu."
    return Finding("devices", Level.WARNING, f"{message} now.", cure)


def _check_drivers(nodes: list[Node], settings: Settings) -> Finding:
    version, build = settings.cuda_version, CUDA_BUILDS[settings.cuda_version]
    if faults := {node.name: fault for node in nodes if (fault := _fault(node, build))}:
        suits = [other for other, each in CUDA_BUILDS.items() if not any(_fault(node, each) for node in nodes)]
        cure = "Upgrade an old driver, or keep jobs off those nodes with a nodeSelector in podTemplate"
        return Finding(
            "drivers",
            Level.PROBLEM if len(faults) == len(nodes) else Level.WARNING,
            f"The CUDA {version} image cannot run on {listed(list(faults))}: {listed(sorted(set(faults.values())))}.",
            f"{cure}; or set the chart's cudaVersion to {suits[0]}." if suits else f"{cure}.",
        )
    if silent := [node.name for node in nodes if _number(node, *_DRIVER_LABELS) is None]:
        return Finding(
            "drivers",
            Level.UNKNOWN,
            f"No label gives the driver of {listed(silent)}. The CUDA {version} image needs {build.oldest_driver}+.",
            "Run nvidia-smi there. If it shows an older one, upgrade it or lower the chart's cudaVersion.",
        )
    return Finding("drivers", Level.OK, f"The drivers and cards suit the CUDA {version} image.")


def _fault(node: Node, build: CudaBuild) -> str | None:
    major, minor = (_number(node, f"nvidia.com/gpu.compute.{part}") for part in ("major", "minor"))
    if major is not None and not build.has_kernels_for((major, minor or 0)):
        return f"it has no kernels for compute capability {major}.{minor or 0}"
    driver = _number(node, *_DRIVER_LABELS)
    is_too_old = driver and driver < build.oldest_driver
    return f"the driver is {driver}, and it needs {build.oldest_driver}" if is_too_old else None


def _number(node: Node, *labels: str) -> int | None:
    return next((int(node.labels[label]) for label in labels if node.labels.get(label, "").isdecimal()), None)
