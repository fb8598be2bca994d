"""What a run writes and reports."""

from typing import Annotated

from pydantic import Field

from finetune_api.base import SpecPart
from finetune_api.spec.fields import CacheUri, FileName, Name, OutputUri, Positive

MAX_SAMPLES = 16


class SamplePrompt(SpecPart):
    prompt: Annotated[str, Field(min_length=1, max_length=8192)]
    """What the user says."""


class HubRepository(SpecPart):
    repo: Annotated[str, Field(max_length=193, pattern=r"^[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*$")]
    """org/name. It is created if need be."""
    private: bool = True
    """Whether a repository that is created is private."""


class Output(SpecPart):
    uri: OutputUri
    """The folder in which each run gets a folder of its own: on a claim, in a bucket, on YTsaurus, or at a path on
    a volume of the pod."""
    merge: bool = False
    """With lora, write the base model with the adapter merged in, and make that the result. An adapter that servers
    cannot take is merged even without it, where there is room, but stays the result."""
    alias: FileName | None = None
    """<uri>/<alias> leads to the newest whole run: a link on a claim, a pointer file in a bucket."""
    hub: HubRepository | None = None
    """Push the result to the Hugging Face Hub, with the token of secrets.huggingFace."""
    samples: Annotated[list[SamplePrompt], Field(max_length=MAX_SAMPLES)] = []
    """Prompts that the model answers before and after training. A finished run answers a new one too."""


class Checkpoints(SpecPart):
    every_minutes: Annotated[float, Field(gt=0)] = 15
    """Save when this long has passed since the last checkpoint."""
    every_steps: Positive | None = None
    """Also save at each multiple of this many steps."""
    keep: Positive = 2
    """How many of the newest checkpoints stay, besides the best."""
    use_best: bool = False
    """Save at each evaluation too, and deliver the weights with the lowest eval loss."""


class Mlflow(SpecPart):
    uri: Annotated[str, Field(max_length=1024, pattern=r"^(https?://[^@ ]+|databricks(://[^ ]+)?)$")]
    """The tracking server: an http(s) address, or databricks. Credentials go in secrets.mlflow."""
    experiment: Name | None = None
    """The experiment, which is created if need be. Unless set, the job's name. On Databricks, a name that is no
    absolute path goes under /Shared."""
    register_as: Name | None = None
    """Register the whole model under this name; on Databricks, catalog.schema.name means Unity Catalog."""


class TensorBoard(SpecPart):
    pass


class WeightsAndBiases(SpecPart):
    project: Name
    """The project."""
    entity: Name | None = None
    """The team or user. Unless set, the key's own."""


class Cache(SpecPart):
    uri: CacheUri
    """A folder on a claim, or on a volume of the pod. Any number of jobs may fill it at once."""


class Reporting(SpecPart):
    every_steps: Positive = 10
    """Steps between two lines of metrics.jsonl."""
    eval_every_steps: Positive | None = None
    """Steps between two evaluations. With dataset.eval there is always one at the start and one at the end. Unless
    set, training.earlyStopping takes a tenth of the run, or an epoch if that is shorter."""
    mlflow: Mlflow | None = None
    """Keep one MLflow run, with the parameters and live metrics, across all attempts."""
    tensorboard: TensorBoard | None = None
    """`tensorboard: {}` writes event files to the run folder's tensorboard/."""
    wandb: WeightsAndBiases | None = None
    """Keep one Weights & Biases run across all attempts, with the key of secrets.wandb."""
