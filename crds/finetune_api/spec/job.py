"""The whole spec."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from finetune_api.base import SpecPart, at_most_one_of, rule, rules
from finetune_api.spec.compute import Compute, DeepSpeed
from finetune_api.spec.dataset import Dataset
from finetune_api.spec.fields import FreeForm, NonNegative, ObjectKey, ObjectName, Positive
from finetune_api.spec.model import Model, Tokenizer
from finetune_api.spec.output import Checkpoints, Output, Reporting
from finetune_api.spec.tuning import Lora, Training
from finetune_api.uris import Uri, parse_uri


class TokenSecret(SpecPart):
    name: ObjectName
    """A Secret in the job's namespace."""
    key: ObjectKey = "token"
    """The key that holds the token."""


class Secrets(SpecPart):
    hugging_face: TokenSecret | None = None
    """A Hugging Face token, for gated and private models and data sets."""


class EnvVar(SpecPart):
    model_config = ConfigDict(json_schema_extra=rules(at_most_one_of("value", "valueFrom")))

    name: Annotated[str, Field(max_length=256, pattern=r"^[ -<>-~]+$")]
    """The variable's name."""
    value: str | None = None
    """Its value."""
    value_from: FreeForm | None = None
    """Where its value comes from, as in a container."""


class JobSpec(SpecPart):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "has(self.dataset.eval) || !has(self.reporting) || !has(self.reporting.evalEverySteps)",
                "reporting.evalEverySteps has nothing to evaluate; set dataset.eval",
            ),
            rule(
                "has(self.dataset.eval) || !has(self.checkpoints) || !has(self.checkpoints.useBest)"
                " || !self.checkpoints.useBest",
                "checkpoints.useBest needs an eval loss; set dataset.eval",
            ),
            rule(
                "!has(self.training) || !has(self.training.precision) || self.training.precision != 'fp16'"
                " || !has(self.compute) || !has(self.compute.accelerator) || self.compute.accelerator == 'nvidia'",
                "training.precision fp16 does not run on compute.accelerator %s; use bf16 or fp32",
                "self.compute.accelerator",
            ),
        )
    )

    model: Model
    """The model to start from."""
    tokenizer: Tokenizer = Tokenizer()
    """Changes to the model's tokenizer."""
    dataset: Dataset
    """The rows to train on."""
    method: Literal["sft"] = "sft"
    """The kind of tuning. sft is supervised fine-tuning."""
    lora: Lora | None = None
    """Train a LoRA adapter; `lora: {}` takes the defaults. Absent, every weight trains."""
    training: Training = Training()
    """The length of the run and the optimizer's settings."""
    trigger: Annotated[str, Field(max_length=1024)] | None = None
    """Any text. Change it to train again, say on new data."""
    run_name: Annotated[str, Field(max_length=128, pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]*$")] | None = None
    """The run's folder under output.uri. Unless set, the job's name with a hash of what is trained."""
    output: Output
    """Where the run folder goes."""

    compute: Compute = Compute()
    """The hardware."""
    deepspeed: DeepSpeed = DeepSpeed()
    """How the model and the optimizer are spread over the devices."""
    checkpoints: Checkpoints = Checkpoints()
    """When the run is saved, so that it can resume."""
    reporting: Reporting = Reporting()
    """When losses are measured and written down."""
    secrets: Secrets = Secrets()
    """References to credentials. Their values go to the job's pods alone."""
    image: Annotated[str, Field(max_length=1024, pattern=r"^[!-~]+$")] | None = None
    """The trainer image. Unless set, the chart's image for the accelerator."""
    env: Annotated[list[EnvVar], Field(max_length=256)] = []
    """Environment variables, as in a container."""
    env_from: Annotated[list[FreeForm], Field(max_length=64)] = []
    """Sources of environment variables, as in a container."""
    pod_template: FreeForm = {}
    """A partial pod template, as a strategic merge patch. Name the container `trainer`. The prepare pod takes it too,
    less its placement and resources."""
    cpu_pod_template: FreeForm = {}
    """The same, for the prepare pod alone."""

    suspend: bool = False
    """Save a checkpoint and give the devices back, until this is false again."""
    backoff_limit: NonNegative = 3
    """How many crashes and stalls are retried. Evictions are free."""
    max_run_seconds: Positive | None = None
    """The time that the job may hold devices, over all attempts. It saves a checkpoint before it fails."""
    start_deadline_seconds: Positive | None = None
    """Fail if the pods are not all running this long after they were asked for."""
    stall_seconds: Positive = 900
    """End an attempt after this long with no step made and no byte moved."""
    ttl_seconds_after_finished: NonNegative | None = None
    """Delete this object, never the run folder, this long after it finished. Not for objects kept in Git."""

    @property
    def default_learning_rate(self) -> float:
        return 2e-4 if self.lora else 2e-5

    @property
    def learning_rate(self) -> float:
        return self.training.learning_rate or self.default_learning_rate

    @property
    def global_batch_size(self) -> int:
        """What a new run takes. A run that has begun keeps its own, whatever the device count becomes."""
        devices = self.compute.devices
        return self.training.global_batch_size or -(-32 // devices) * devices

    @property
    def tuning(self) -> Literal["lora", "full"]:
        return "lora" if self.lora else "full"

    def uris(self) -> dict[str, Uri]:
        """Every URI that is set, by its field."""
        written = {
            "model.uri": self.model.uri,
            "tokenizer.chatTemplateFrom": self.tokenizer.chat_template_from,
            "dataset.uri": self.dataset.uri,
            "dataset.eval.uri": self.dataset.eval.uri if self.dataset.eval else None,
            "output.uri": self.output.uri,
        }
        return {field: parse_uri(uri) for field, uri in written.items() if uri}

    def containers(self, scheme: str) -> dict[str, str]:
        """The claims or ConfigMaps that the URIs name, each with the last field that names it."""
        return {uri.container: field for field, uri in self.uris().items() if uri.scheme == scheme}
