"""What a training pod needs around its devices: memory, cores, disk, and time to stop."""

from finetune_api.quantities import GIB, MIB
from finetune_api.spec import JobSpec
from finetune_api.spec.exports import FP8
from finetune_operator.planning import memory
from finetune_operator.planning.choice import Choice, Task
from finetune_operator.planning.speed import step_seconds

_AGENT_BYTES = 400 * MIB  # with a download or the trackers
_HOST_BYTES_PER_DEVICE = 4 * GIB  # Python, the libraries and the driver
_CORES_PER_DEVICE, _CORES_FOR_AN_OPTIMIZER = 2, 6
_SAVE_BYTES_PER_SECOND = 100 * MIB
_LEAST_GRACE_SECONDS, _MOST_GRACE_SECONDS = 120, 3600


def host_bytes(task: Task, choice: Choice) -> int:
    weights, compute = max(memory.whole_weights(task, choice), memory.whole_teacher(task)), task.spec.compute
    # Below stage 3 every process reads the whole model; at stage 3 one gathers it in order to save.
    passing_through = 0 if task.on_cpu else weights * (1 if choice.layout.shards_weights else compute.devices_per_node)
    return held_host_bytes(task, choice) + round(passing_through) + shared_memory_bytes(task.spec)


def held_host_bytes(task: Task, choice: Choice) -> int:
    """What stays in the pod's memory all through training."""
    compute = task.spec.compute
    if task.on_cpu:
        return _AGENT_BYTES + compute.devices_per_node * memory.device_memory(task, choice).total
    offloaded = memory.whole_weights(task, choice) + memory.whole_teacher(task) if choice.offload == "all" else 0
    if choice.offload != "none":
        gradients = memory.FP32 + task.value_bytes
        offloaded += task.facts.trainable_parameters * (memory.optimizer_bytes(task, choice) + gradients)
    return _AGENT_BYTES + compute.devices_per_node * _HOST_BYTES_PER_DEVICE + round(offloaded / compute.nodes)


def bytes_for_each_process(spec: JobSpec, pod_bytes: float) -> int:
    return max(0, round((pod_bytes - _AGENT_BYTES) / spec.compute.devices_per_node))


def shared_memory_bytes(spec: JobSpec) -> int:
    return max(GIB, 256 * MIB * spec.compute.devices_per_node)


def cores(task: Task, choice: Choice) -> int:
    each = 1 if task.on_cpu else _CORES_PER_DEVICE + (choice.offload != "none") * _CORES_FOR_AN_OPTIMIZER
    return each * task.spec.compute.devices_per_node


def scratch_bytes(task: Task, choice: Choice) -> int:
    models = (0 if task.spec.cache else task.facts.bytes_to_download) + _fp8_bytes(task)
    if not _saves_to_a_bucket(task.spec):
        return GIB + models
    # The rows, the checkpoint that was resumed from, and the one on its way out.
    return GIB + models + 8 * task.facts.tokens + (task.facts.image_bytes or 0) + 2 * checkpoint_bytes(task, choice)


def _fp8_bytes(task: Task) -> int:
    """The export answers from a dequantized copy. A bucket's files are fetched too, with 16 bits a weight at most."""
    if not (task.spec.evaluates and task.spec.exports(FP8)):
        return 0
    return task.facts.parameters * (task.value_bytes + 2 * _saves_to_a_bucket(task.spec))


def grace_seconds(task: Task, choice: Choice) -> int:
    """The time to finish a step and save. In a bucket, an upload that is under way comes first."""
    saves = 2 if _saves_to_a_bucket(task.spec) else 1
    work = 2 * step_seconds(task, choice) + saves * checkpoint_bytes(task, choice) / _SAVE_BYTES_PER_SECOND
    return min(_MOST_GRACE_SECONDS, _LEAST_GRACE_SECONDS + int(work))


def checkpoint_bytes(task: Task, choice: Choice) -> int:
    """The first pod's part of a checkpoint, which is the largest."""
    state = memory.optimizer_bytes(task, choice) / (task.spec.compute.nodes if choice.layout.shards_optimizer else 1)
    return round(task.facts.trainable_parameters * (state + memory.FP32))


def _saves_to_a_bucket(spec: JobSpec) -> bool:
    return not spec.uris()["output.uri"].is_mounted
