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
    """The pods and devices of a job. The plan chooses what it leaves unset."""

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
    """The number of training pods. Each gets devicesPerNode devices."""
    min_nodes: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Keep training on as few pods as this while the cluster has no room for all of compute.nodes, and grow back once
    it has. The global batch size stays the same. Unless set, the job waits for all its pods."""
    accelerator: DeviceName = "nvidia"
    """The kind of device to train on: NVIDIA GPUs, Intel Gaudi cards, or CPUs."""
    devices_per_node: Annotated[int, Field(ge=1, le=64)] = 1
    """The GPUs or Gaudi cards in each pod, with one process each. With accelerator cpu, the processes in each pod."""
    resource_name: Annotated[str, Field(max_length=253, pattern=r"^[-a-z0-9.]+/[-A-Za-z0-9_.]+$")] | None = None
    """The extended resource by which pods request their devices. Unless set, nvidia.com/gpu or habana.ai/gaudi."""
    device_class: ObjectName | None = None
    """A DeviceClass, such as gpu.nvidia.com, from which each pod claims its devices through Dynamic Resource
    Allocation, in place of resourceName."""
    device_memory: Bytes | None = None
    """One device's memory, such as 80Gi, from which the operator chooses settings that fit. Unless set, it is guessed
    from the nodes' labels, and measured when training first starts."""
    price_per_device_hour: Annotated[float, Field(ge=0, le=10**9)] | None = None
    """What one device costs for an hour, in any currency, to estimate the run's cost. An edit restarts nothing, and
    applies when the training pods next start."""
    cpu: Cores | None = None
    """The CPU that each training pod requests, such as 8 or 500m. Unless set, the operator chooses."""
    memory: Bytes | None = None
    """Each training pod's memory request and limit, such as 64Gi. Unless set, the operator chooses."""
    scratch: Bytes | None = None
    """The local disk that each pod requests for downloads, such as 100Gi. Unless set, none is requested until a node
    has run short of disk."""
    micro_batch_size: Positive | None = None
    """The rows that one device computes at once. It changes memory and speed, not the result. Unless set, the operator
    chooses."""
    sequence_parallel: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Split each row over this many devices, for method sft on rows too long for one device. It must divide the model's
    number of attention heads. Unless set, the operator chooses."""
    gradient_checkpointing: bool | None = None
    """Recompute activations in the backward pass, which saves memory and costs time. Unless set, the operator
    chooses."""
    attention: Literal["auto", "flash", "sdpa", "eager"] = "auto"
    """The attention kernel. auto and flash skip padding where the model allows it; sdpa and eager pad the rows of a
    batch to one length."""
    compile: bool | None = None
    """Compile the decoder's layers with torch.compile. Unless set, on for a long run on NVIDIA GPUs."""
    gaudi_mode: Literal["eager", "lazy", "compile"] = "eager"
    """How a Gaudi card runs the model. eager: an operation at a time. lazy: as recorded graphs. compile: through
    torch.compile."""
    backend: BackendName = DEFAULT_BACKEND
    """The kind of object that runs the training pods. JobSet needs the JobSet controller, and PyTorchJob
    Kubeflow's training operator."""
    queue: Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")] | None = None
    """A Kueue LocalQueue in the job's namespace, in which the training pods wait for quota each time they start."""
    extra_args: FreeForm = {}
    """Further arguments of the method's TRL config, such as SFTConfig, that do not change the result, such as
    dataloader_num_workers. Those that do go in training.extraArgs."""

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
    """The ConfigMap's key that holds the file."""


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
    """The ZeRO stage, which says what is split over the devices. 0: nothing (plain DDP). 1: the optimizer's state. 2:
    the gradients too. 3: the weights too. Unless set, the operator chooses."""
    offload: Offload | None = None
    """What moves from the devices to the pod's main memory. optimizer: the optimizer's state. all: the weights too.
    Unless set, the operator chooses."""
    config_map_ref: ConfigMapKey | None = None
    """A ConfigMap's key that holds your own DeepSpeed JSON file. It is merged over the generated configuration."""
    config: FreeForm = {}
    """DeepSpeed settings, merged over the generated ones and those of configMapRef. One that spec.training also sets,
    such as gradient_clipping, must be "auto" or agree with it."""
