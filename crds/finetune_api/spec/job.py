"""The whole spec."""

import math
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from finetune_api.base import Json, SpecPart, at_most_one_of, rules
from finetune_api.catalog.traits import METHODS, MethodName, MethodTraits
from finetune_api.spec.compute import Compute, DeepSpeed
from finetune_api.spec.dataset import Dataset
from finetune_api.spec.evaluation import Evaluation, Scorer
from finetune_api.spec.exports import Format
from finetune_api.spec.fields import FileName, FreeForm, NonNegative, Positive
from finetune_api.spec.job_rules import JOB_RULES
from finetune_api.spec.methods import Distill, Dpo, Grpo, Kto
from finetune_api.spec.model import Model, Tokenizer
from finetune_api.spec.output import Cache, Checkpoints, Output, Reporting
from finetune_api.spec.secrets import Secrets
from finetune_api.spec.tuning import Adapter, Lora, Training
from finetune_api.spec.uris import Uri, parse_uri

TEACHER_URI = "distill.teacher.uri"
WHOLE_MODELS = ("model.uri", TEACHER_URI)  # the fields whose weights the devices load
USUAL_BATCH_SIZE = 32
_USUAL_EVALUATIONS = 10  # of a run that may stop early


class EnvVar(SpecPart):
    model_config = ConfigDict(json_schema_extra=rules(at_most_one_of("value", "valueFrom")))

    name: Annotated[str, Field(max_length=256, pattern=r"^[ -<>-~]+$")]
    """The variable's name."""
    value: str | None = None
    """The variable's value."""
    value_from: FreeForm | None = None
    """Where the variable's value comes from, such as a secretKeyRef, as in a container's env."""


class JobSpec(SpecPart):
    """All that a user asks of a job: what is trained, how it runs, and when."""

    model_config = ConfigDict(json_schema_extra=JOB_RULES)

    model: Model
    """The model to start from."""
    tokenizer: Tokenizer = Tokenizer()
    """Changes to the model's tokenizer."""
    dataset: Dataset
    """The rows to train on."""
    method: MethodName = "sft"
    """How the model learns. sft: supervised, from given answers. dpo: from pairs of a better and a worse answer. kto:
    from answers that are marked good or bad. grpo: by reinforcement, from rewards for its own answers. distill: from a
    teacher's probabilities for its own answers."""
    dpo: Dpo | None = None
    """Settings for `method: dpo`, which learns from pairs of a better and a worse answer."""
    kto: Kto | None = None
    """Settings for `method: kto`, which learns from answers that are marked good or bad."""
    grpo: Grpo | None = None
    """Settings for `method: grpo`, which learns from rewards for the model's own answers."""
    distill: Distill | None = None
    """Settings for `method: distill`, which learns an open teacher's probabilities for the model's own answers."""
    lora: Lora | None = None
    """Train a small LoRA adapter and leave the model's weights frozen; `lora: {}` takes the defaults. Unless set, every
    weight trains."""
    training: Training = Training()
    """The length of the run and the optimizer's settings."""
    trigger: Annotated[str, Field(max_length=1024)] | None = None
    """Any text. Change it to train again with the same settings, such as after the data has changed."""
    run_name: FileName | None = None
    """The name of the run's folder under output.uri. Unless set, the job's name and a hash of the settings that decide
    the result."""
    output: Output
    """Where the tuned model, its checkpoints and its report are written, and where the model is published."""

    compute: Compute = Compute()
    """The hardware to train on, and how it is used. status.plan shows what the operator chose for the fields left
    unset."""
    deepspeed: DeepSpeed = DeepSpeed()
    """How the model and the optimizer are spread over the devices."""
    checkpoints: Checkpoints = Checkpoints()
    """When the run is saved, so that it can resume."""
    reporting: Reporting = Reporting()
    """How often losses are measured and logged, and the experiment trackers that get them."""
    evaluation: Evaluation | None = None
    """Have the base and the tuned model answer the rows of dataset.eval, score the answers, and publish the model only
    if it passes the gate. An edit restarts no training; a finished run is evaluated again."""
    cache: Cache | None = None
    """Where downloaded models and data are kept, and shared between jobs. Unless set, each pod downloads to its own
    disk."""
    secrets: Secrets = Secrets()
    """The Secrets with credentials for the Hub, buckets and trackers. Their values go to the job's pods alone."""
    image: Annotated[str, Field(max_length=1024, pattern=r"^[!-~]+$")] | None = None
    """The container image of the job's pods. Unless set, the trainer image that the Helm chart names for
    compute.accelerator. Build your own from that one, since it must be of the operator's release."""
    env: Annotated[list[EnvVar], Field(max_length=256)] = []
    """Environment variables for the job's pods, as in a container's env."""
    env_from: Annotated[list[FreeForm], Field(max_length=64)] = []
    """ConfigMaps and Secrets whose keys become environment variables of the job's pods, as in a container's envFrom."""
    pod_template: FreeForm = {}
    """A partial pod template, applied to the training pods as a strategic merge patch. Name the container `trainer`.
    The CPU pods that prepare the data and publish the model take it too, less its resources and, usually, placement."""
    cpu_pod_template: FreeForm = {}
    """A partial pod template like podTemplate, but only for the CPU pods that prepare the data and publish the
    model."""

    schedule: Annotated[str, Field(max_length=256, pattern=r"^[ -~]+$")] | None = None
    """When to train again, in CronJob's format, such as "0 2 * * *". At each such time a new run begins if the rows,
    the model, its teacher, the first adapter or the rewards have changed. The first run begins at once."""
    time_zone: Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z][-+A-Za-z0-9_/]*$")] | None = None
    """The time zone of schedule, such as Europe/Berlin. Unless set, UTC."""
    suspend: bool = False
    """Pause the job: save a checkpoint and release the devices. Training resumes when this is false again."""
    backoff_limit: NonNegative = 3
    """How many crashes and stalls are retried before the job fails. Evictions do not count."""
    max_run_seconds: Positive | None = None
    """The seconds that the job may hold devices, summed over all restarts. Then it saves a checkpoint and fails."""
    start_deadline_seconds: Positive | None = None
    """Fail if the pods are not all running this many seconds after they were created, or admitted by their queue."""
    stall_seconds: Positive = 900
    """Treat a pod as stalled after this many seconds in which it has computed no batch and read or written no data. It
    is then stopped, and retried within backoffLimit."""
    ttl_seconds_after_finished: NonNegative | None = None
    """Delete this FineTuneJob this many seconds after it has finished. Its output stays. Do not set it on a job that is
    applied from Git, which would create it again."""

    @property
    def method_traits(self) -> MethodTraits:
        return METHODS[self.method]

    @property
    def default_learning_rate(self) -> float:
        return self.method_traits.lora_learning_rate if self.lora else self.method_traits.learning_rate

    @property
    def learning_rate(self) -> float:
        return self.training.learning_rate or self.default_learning_rate

    @property
    def global_batch_size(self) -> int:
        """The batch size of a new run. A run that has begun keeps its own, whatever the device count becomes."""
        return self.training.global_batch_size or self.rounded_batch_size(USUAL_BATCH_SIZE)

    def rounded_batch_size(self, least: int) -> int:
        """The smallest batch of at least that size which the devices share evenly."""
        unit = math.lcm(self.compute.devices, self.samples_per_row)
        return -(-least // unit) * unit

    @property
    def samples_per_row(self) -> int:
        """How many places in the global batch a row takes."""
        return self.grpo.num_generations if self.grpo else 1

    @property
    def has_a_teacher(self) -> bool:
        return bool(self.dataset.teacher or self.distill)

    @property
    def sampled_tokens(self) -> int:
        """The most tokens that the model adds to a row before it learns from it."""
        settings = self.grpo or self.distill
        return settings.max_completion_length if settings else 0

    @property
    def extra_args_by_section(self) -> dict[str, Json]:
        return {"training": self.training.extra_args, "compute": self.compute.extra_args}

    @property
    def extra_args(self) -> Json:
        """All that goes to TRL's config."""
        return self.training.extra_args | self.compute.extra_args

    @property
    def expected_precision(self) -> Literal["bf16", "fp16", "fp32"]:
        """The precision to plan with, before a device is at hand. A GPU with no bf16 will take fp16 instead."""
        if self.training.precision != "auto":
            return self.training.precision
        return "fp32" if self.compute.device.is_host else "bf16"

    @property
    def first_adapter(self) -> Adapter | None:
        return self.lora.from_ if self.lora else None

    @property
    def tuning(self) -> Literal["lora", "full"]:
        return "lora" if self.lora else "full"

    @property
    def evaluates(self) -> bool:
        """Whether held-out rows are answered and scored. `evaluation: {gate: []}` may come without any."""
        return bool(self.evaluation and self.dataset.eval)

    @property
    def publishes(self) -> bool:
        """Whether a pod has work to do after training."""
        output, reporting = self.output, self.reporting
        trackers = (reporting.mlflow, reporting.tensorboard, reporting.wandb)
        destinations = (output.alias, output.hub, output.exports, output.image)
        return any(((output.merge and self.lora), *destinations, output.keep_runs, self.evaluates, *trackers))

    def judges(self, *, on_devices: bool = False) -> dict[str, Scorer]:
        """By their fields. Only a reward is asked from the devices."""
        scorers = self.evaluation.all_scorers if self.evaluation and not on_devices else {}
        scorers = scorers | (self.grpo.rewards_by_field if self.grpo else {})
        return {field: each for field, each in scorers.items() if each.type == "judge"}

    def exports(self, format: Format) -> bool:
        return any(each.format == format for each in self.output.exports)

    @property
    def delivers_the_best(self) -> bool:
        return self.checkpoints.use_best or self.training.early_stopping is not None

    def steps_between_evaluations(self, total_steps: int, steps_per_epoch: int) -> int | None:
        if self.reporting.eval_every_steps or not self.training.early_stopping:
            return self.reporting.eval_every_steps
        return max(1, min(total_steps // _USUAL_EVALUATIONS, steps_per_epoch))

    @property
    def merged_for(self) -> str | None:
        """The first field that needs the adapter merged into the base model."""
        output, mlflow = self.output, self.reporting.mlflow
        needs = {
            "output.merge": output.merge,
            "output.exports": output.exports,
            "output.image": output.image and output.image.of == "model",
            "reporting.mlflow.registerAs": mlflow and mlflow.register_as,
        }
        return next((field for field, is_needed in needs.items() if is_needed and self.lora), None)

    def system_prompt_of(self, suite: str) -> str | None:
        """The suite "" is dataset.eval."""
        suites = {each.name: each.dataset for each in self.evaluation.suites} if self.evaluation else {}
        return suites[suite].system_prompt if suite else self.dataset.system_prompt

    def with_compute(self, **fields: object) -> "JobSpec":
        return self.model_copy(update={"compute": self.compute.model_copy(update=fields)})

    def with_training(self, **fields: object) -> "JobSpec":
        return self.model_copy(update={"training": self.training.model_copy(update=fields)})

    def with_dataset(self, **fields: object) -> "JobSpec":
        return self.model_copy(update={"dataset": self.dataset.model_copy(update=fields)})

    def located(self, results: dict[str, str]) -> "JobSpec":
        """This spec, with each job:// URI that is in `results` replaced by that job's result."""
        model, lender = self.model.uri, self.tokenizer.chat_template_from
        lora = self.lora
        if lora and (adapter := lora.from_):
            adapter = adapter.model_copy(update={"uri": results.get(adapter.uri, adapter.uri)})
            lora = lora.model_copy(update={"from_": adapter})
        distill = self.distill
        if distill:
            teacher = distill.teacher.model_copy(update={"uri": results.get(distill.teacher.uri, distill.teacher.uri)})
            distill = distill.model_copy(update={"teacher": teacher})
        return self.model_copy(
            update={
                "distill": distill,
                "lora": lora,
                "model": self.model.model_copy(update={"uri": results.get(model, model)}),
                "tokenizer": self.tokenizer.model_copy(
                    update={"chat_template_from": results.get(lender or "", lender)}
                ),
            }
        )

    def uris(self) -> dict[str, Uri]:
        """Every URI that is set, by its field. Those that are written to come last."""
        suites = self.evaluation.suites if self.evaluation else []
        written = {
            "model.uri": self.model.uri,
            "tokenizer.chatTemplateFrom": self.tokenizer.chat_template_from,
            "lora.from.uri": self.first_adapter.uri if self.first_adapter else None,
            TEACHER_URI: self.distill.teacher.uri if self.distill else None,
            **(self.grpo.code_uris if self.grpo else {}),
            **(self.evaluation.code_uris if self.evaluation else {}),
            "dataset.uri": self.dataset.uri,
            **{f"dataset.sources[{index}].uri": each.uri for index, each in enumerate(self.dataset.sources or [])},
            "dataset.eval.uri": self.dataset.eval.uri if self.dataset.eval else None,
            **{f"evaluation.suites[{index}].dataset.uri": each.dataset.uri for index, each in enumerate(suites)},
            "cache.uri": self.cache.uri if self.cache else None,
            "output.uri": self.output.uri,
        }
        return {field: parse_uri(uri) for field, uri in written.items() if uri}

    def containers(self, scheme: str) -> dict[str, str]:
        """The claims, ConfigMaps or jobs that the URIs name, each with the last field that names it."""
        return {uri.container: field for field, uri in self.uris().items() if uri.scheme == scheme}
