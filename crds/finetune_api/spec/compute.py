"""The hardware, and how the work is spread over it."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from finetune_api.base import SpecPart, at_most_one_of, rule, rules
from finetune_api.catalog.traits import DEFAULT_BACKEND, DEVICES, BackendName, DeviceName, DeviceTraits
from finetune_api.spec.fields import Bytes, Cores, FreeForm, ObjectKey, ObjectName, Positive

Stage = Annotated[int, Field(ge=0, le=3)]
Offload = Literal["none", "optimizer", "all"]
_ON_CPU = "(has(self.accelerator) && self.accelerator == 'cpu')"
_ON_GAUDI = "(has(self.accelerator) && self.accelerator == 'gaudi')"
_NODES = "(has(self.nodes) ? self.nodes : 1)"
_DEVICES = f"({_NODES} * (has(self.devicesPerNode) ? self.devicesPerNode : 1))"


class Compute(SpecPart):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                f"!{_ON_CPU} || !(has(self.resourceName) || has(self.deviceMemory))",
                "accelerator cpu has no device; remove resourceName and deviceMemory",
            ),
            rule(f"!{_ON_CPU} || !has(self.deviceClass)", "accelerator cpu has no device; remove deviceClass"),
            at_most_one_of("deviceClass", "resourceName"),
            rule(
                f"!has(self.minNodes) || self.minNodes <= {_NODES}",
                "minNodes %d is more than nodes, which is %d; lower it, or raise nodes",
                "self.minNodes",
                _NODES,
            ),
            rule(
                f"!has(self.minNodes) || !has(self.queue) || self.minNodes >= {_NODES}",
                "minNodes does not work in a queue, which admits all of a job's pods or none; remove minNodes or queue",
            ),
            rule(
                f"!has(self.sequenceParallel) || self.sequenceParallel < 1 || {_DEVICES} % self.sequenceParallel == 0",
                "sequenceParallel %d must divide nodes times devicesPerNode, which is %d",
                "self.sequenceParallel",
                _DEVICES,
            ),
            rule(
                f"!{_ON_CPU} || !has(self.attention) || self.attention != 'flash'",
                "attention flash does not run on accelerator cpu; use auto",
            ),
            rule(
                f"{_ON_GAUDI} || !has(self.gaudiMode)",
                "gaudiMode %s is for accelerator gaudi alone; remove it, or set accelerator to gaudi",
                "self.gaudiMode",
            ),
            rule(
                f"!{_ON_GAUDI} || !has(self.compile)"
                " || !(self.compile || (has(self.gaudiMode) && self.gaudiMode == 'compile'))",
                "compile does not apply to accelerator gaudi; remove it, and choose with gaudiMode: compile or eager",
            ),
        )
    )

    nodes: Annotated[int, Field(ge=1, le=1024)] = 1
    """The number of training pods."""
    min_nodes: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Go on with as few pods as this while no more find a node, with the same global batch, and grow back once
    there is room. Unless set, the job waits for all."""
    accelerator: DeviceName = "nvidia"
    """The kind of device."""
    devices_per_node: Annotated[int, Field(ge=1, le=64)] = 1
    """Devices in each pod, with one process each. On cpu: processes."""
    resource_name: Annotated[str, Field(max_length=253, pattern=r"^[-a-z0-9.]+/[-A-Za-z0-9_.]+$")] | None = None
    """The resource that the pods request. Unless set, nvidia.com/gpu or habana.ai/gaudi."""
    device_class: ObjectName | None = None
    """A DeviceClass, such as gpu.nvidia.com, from which each pod claims its devices through Dynamic Resource
    Allocation, in place of resourceName."""
    device_memory: Bytes | None = None
    """One device's memory, such as 80Gi, for the plan. Unless set, the first attempt measures it, with the nodes'
    labels as a hint."""
    price_per_device_hour: Annotated[float, Field(ge=0, le=10**9)] | None = None
    """In any currency, for the cost in the plan. An edit restarts nothing, and counts from the next attempt."""
    cpu: Cores | None = None
    """The CPU that each training pod requests. Unless set, from the plan."""
    memory: Bytes | None = None
    """Each training pod's memory request and limit. Unless set, from the plan."""
    scratch: Bytes | None = None
    """Each pod's local disk, for downloads. Unless set, none is requested until a node has run short of it."""
    micro_batch_size: Positive | None = None
    """Rows that a device computes at once. It changes memory and speed, not the result. Unless set, from the plan."""
    sequence_parallel: Annotated[int, Field(ge=1, le=1024)] | None = None
    """The devices that share each row, for sft on rows too long for one. It must divide the model's attention heads.
    Unless set, from the plan."""
    gradient_checkpointing: bool | None = None
    """Recompute activations to save memory. Unless set, from the plan."""
    attention: Literal["auto", "flash", "sdpa", "eager"] = "auto"
    """The attention kernel. auto and flash compute no padding where the model allows; sdpa and eager pad each row."""
    compile: bool | None = None
    """Compile the decoder's layers with torch.compile. Unless set, on for a long run on NVIDIA GPUs."""
    gaudi_mode: Literal["eager", "lazy", "compile"] = "eager"
    """How a Gaudi card runs the model: an operation at a time, as recorded graphs, or through torch.compile."""
    backend: BackendName = DEFAULT_BACKEND
    """The kind of object that runs the training pods. PyTorchJob needs Kubeflow's training operator."""
    queue: Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")] | None = None
    """A Kueue LocalQueue in the job's namespace, in which each attempt waits for its quota."""
    extra_args: FreeForm = {}
    """Fields of TRL's config that do not change the result, such as dataloader_num_workers."""

    @property
    def device(self) -> DeviceTraits:
        return DEVICES[self.accelerator]

    @property
    def devices(self) -> int:
        return self.nodes * self.devices_per_node

    @property
    def is_elastic(self) -> bool:
        return (self.min_nodes or self.nodes) < self.nodes

    @property
    def device_resource(self) -> str | None:
        if self.device_class:
            return None
        return self.resource_name or self.device.resource_name


class ConfigMapKey(SpecPart):
    name: ObjectName
    """A ConfigMap in the job's namespace."""
    key: ObjectKey
    """The key that holds the file."""


class DeepSpeed(SpecPart):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "!has(self.stage) || self.stage > 0 || !has(self.offload) || self.offload == 'none'",
                "stage 0 is plain DDP, which cannot offload; raise stage or remove offload",
            ),
            rule(
                "!has(self.stage) || self.stage == 3 || !has(self.offload) || self.offload != 'all'",
                "offload all needs stage 3, not %d",
                "self.stage",
            ),
        )
    )

    stage: Stage | None = None
    """The ZeRO stage; 0 is plain DDP. Unless set, from the plan."""
    offload: Offload | None = None
    """What moves to the host's memory: the optimizer's state, or the weights too. Unless set, from the plan."""
    config_map_ref: ConfigMapKey | None = None
    """An existing DeepSpeed JSON file, merged over the generated one."""
    config: FreeForm = {}
    """DeepSpeed settings, merged last. A key that `training` owns must be "auto" or agree with it."""
