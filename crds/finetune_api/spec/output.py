"""What a run writes and reports."""

from typing import Annotated

from pydantic import Field

from finetune_api.base import SpecPart
from finetune_api.spec.exports import MAX_EXPORTS, Export, ModelImage
from finetune_api.spec.fields import CacheUri, FileName, Name, OutputUri, Positive

MAX_SAMPLES = 16


class SamplePrompt(SpecPart):
    prompt: Annotated[str, Field(min_length=1, max_length=8192)]
    """A user's message for the model to answer."""


class HubRepository(SpecPart):
    """Where on the Hugging Face Hub a result is pushed."""

    repo: Annotated[str, Field(max_length=193, pattern=r"^[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*$")]
    """The repository to push to, as org/name. It is created if it does not exist."""
    private: bool = True
    """Whether the repository is private, if this job creates it."""


class Output(SpecPart):
    uri: OutputUri
    """The folder in which each run gets a folder of its own: pvc://claim/path, a bucket (s3://, gs://, az://), YTsaurus
    (yt://), or a path on a volume of the pod."""
    merge: bool = False
    """With lora, also write the base model with the adapter merged into it, and make that the job's result. Without
    this, an adapter that inference servers cannot load still gets a merged copy, if there is room."""
    alias: FileName | None = None
    """A stable name, such as latest: <output.uri>/<alias> is moved to each new run that passes its gate. It is a
    symbolic link on a volume, and a small JSON file in a bucket."""
    hub: HubRepository | None = None
    """Push the result to the Hugging Face Hub, with the token of secrets.huggingFace."""
    exports: Annotated[list[Export], Field(max_length=MAX_EXPORTS)] = []
    """Copies of the tuned model in a server's own format, each in a folder under exports/. Each answers the
    held-out rows, and nothing is published unless each passes the gate's rules on answers."""
    image: ModelImage | None = None
    """Push the result to a container registry, as an image for KServe, an image volume or an init container."""
    keep_runs: Positive | None = None
    """How many of this job's newest finished or failed runs are kept; its older run folders are deleted. A run that an
    alias, a follower or another job needs also stays. Unless set, all are kept."""
    samples: Annotated[list[SamplePrompt], Field(max_length=MAX_SAMPLES)] = []
    """Prompts that the model answers before and after training, to compare by eye. One that is added to a finished job
    is answered too."""


class Checkpoints(SpecPart):
    every_minutes: Annotated[float, Field(gt=0)] = 15
    """Save a checkpoint when this many minutes have passed since the last one."""
    every_steps: Positive | None = None
    """Save a checkpoint at each multiple of this many steps, as well as by everyMinutes."""
    keep: Positive = 2
    """How many of the newest checkpoints are kept, besides the one with the lowest eval loss."""
    use_best: bool = False
    """Also save a checkpoint at each evaluation, and make the one with the lowest eval loss the result. Needs
    dataset.eval."""


class Mlflow(SpecPart):
    """The MLflow server that gets a run's metrics, and may register its model."""

    uri: Annotated[str, Field(max_length=1024, pattern=r"^(https?://[^@ ]+|databricks(://[^ ]+)?)$")]
    """The tracking server: an http(s) address, or databricks. Credentials go in secrets.mlflow."""
    experiment: Name | None = None
    """The experiment, which is created if need be. Unless set, the job's name. On Databricks, a name that is no
    absolute path goes under /Shared."""
    register_as: Name | None = None
    """Register the model, with any adapter merged in, under this name in MLflow's model registry. On Databricks,
    catalog.schema.name means Unity Catalog."""


class TensorBoard(SpecPart):
    pass


class WeightsAndBiases(SpecPart):
    project: Name
    """The Weights & Biases project to log to."""
    entity: Name | None = None
    """The team or user that owns the project. Unless set, the API key's default."""


class Cache(SpecPart):
    """A folder that keeps downloads beyond a pod's life."""

    uri: CacheUri
    """The cache's folder: pvc://claim/path, or a path on a volume of the pod. Any number of jobs may use it at once."""


class Reporting(SpecPart):
    every_steps: Positive = 10
    """Log the training loss every this many steps, to the run folder's metrics.jsonl and to any tracker."""
    eval_every_steps: Positive | None = None
    """Measure the loss on dataset.eval every this many steps, besides at the start and the end. Unless set, only
    training.earlyStopping measures in between: every tenth of the run, or every epoch if that is shorter."""
    mlflow: Mlflow | None = None
    """Log the parameters and live metrics to MLflow. It stays one MLflow run across restarts."""
    tensorboard: TensorBoard | None = None
    """`tensorboard: {}` writes event files to the run folder's tensorboard/."""
    wandb: WeightsAndBiases | None = None
    """Log live metrics to Weights & Biases, with the key in secrets.wandb. It stays one run across restarts."""
