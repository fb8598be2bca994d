"""What prepare finds out, and the plan is made from. It comes from a pod, so every field is bounded."""

from typing import Annotated, Literal

from pydantic import Field

from finetune_api.base import Count, Document
from finetune_api.spec import JobSpec

Size = Annotated[int, Field(ge=0, le=2**44)]
Width = Annotated[int, Field(ge=0, le=2**30)]
TokensByBatchSize = Annotated[list[Annotated[int, Field(ge=1, le=2**44)]], Field(max_length=9)]
StoredQuantization = Literal["mxfp4", "fp8", "4bit", "8bit"]
MAX_TRAINS_CHARACTERS = 200
QUERIES_IN_A_BLOCK = 128


class CheckpointLayout(Document):
    """The ZeRO stage and the device count that a checkpoint was saved with."""

    stage: Annotated[int, Field(ge=0, le=3)]
    """The ZeRO stage that the checkpoint was saved at; 0 is plain DDP."""
    devices: Count
    """The number of devices that saved the checkpoint."""


class Shape(Document):
    """The sizes of a model that decide its memory in training."""

    vocabulary: Width
    """The number of tokens that the model knows."""
    tied: bool
    """Whether the input and the output embedding are one weight."""
    heads: Width
    """The number of attention heads in a layer."""
    attention: Literal["paddingFree", "fused", "eager"]
    """The fastest attention that the architecture allows."""
    attends_in_blocks: bool | None = None
    """Whether an eager attention holds the scores of only a block of queries at a time."""
    attention_dropout: bool = False
    """Whether attention drops weights in training."""
    has_dropout: bool | None = None
    """Whether any layer drops values in training, so that rows with the same start still differ in it."""
    activations_per_token: Width = Field(alias="kept")
    """How many values per token a layer keeps for the backward pass, whichever weights train."""
    working: Width | None = None
    """How many values per token the largest layer holds at the peak of its backward pass."""
    cannot_recompute: bool | None = None
    """Whether the architecture lacks activation checkpointing."""
    balances_experts: bool | None = None
    """Whether the model's config asks for a loss that balances its experts, which needs the logits in chunks."""
    norms: Width
    """How many values per token pass through a layer's normalizations."""
    inputs: Width
    """How many values per token a layer's linear modules read. They keep those if they train."""
    cached: Width | None = None
    """How many values per token a layer's keys and values have, which it caches while it generates."""
    adapter_inputs: Width = 0
    """How many values per token a layer's adapters read, counted once for each adapter that reads them."""
    adapter_shared_inputs: Width = 0
    """How many values per token a layer's adapters read, counted once even if several adapters read them."""
    rebuilt: Size | None = None
    """How many of a layer's weights are copied in each pass to add an adapter to them, as fused experts are."""
    trains_embeddings: bool = False
    """Whether the embeddings train beside an adapter."""
    linear_sides: Size
    """The input and output widths of all linear modules, summed. An adapter of rank 1 has that many parameters."""
    quantizable: Size
    """The parameters that model.quantization shrinks."""
    active: Size
    """The parameters that each token is multiplied with."""
    largest_layer: Size
    """The parameters of the largest layer."""
    pixel_bytes: Size | None = None
    """The most bytes that one row's images take once the model's processor has made tensors of them."""
    tower_bytes: Size | None = None
    """The peak bytes that the vision encoder holds for one row's images."""
    tower_calls_vary: bool | None = None
    """Whether the vision encoder runs once for each image, which keeps ZeRO-3 from splitting the weights."""


class SharedStarts(Document):
    """How many tokens are left to compute if rows that begin alike share their start."""

    alone: Size
    """The tokens of an average step if each row is a micro batch. The two sides of a pair still share their prompt."""
    together: Size
    """The tokens of an average step if it is one micro batch."""
    heaviest_batches: TokensByBatchSize = []
    """The most tokens in any micro batch, for micro batch sizes of 1, 2, 4 and so on."""


class TeacherFacts(Document):
    """The sizes of distill.teacher."""

    parameters: Size
    """The number of parameters in the teacher."""
    active: Size
    """The teacher's parameters that each token is multiplied with."""
    activations_per_token: Width
    """How many values per token one of the teacher's layers computes."""
    gathered: Count
    """The parameters of the teacher's embedding and its largest layer, which ZeRO stage 3 holds whole at once."""
    stored_as: StoredQuantization | None = None
    """How the teacher's files are quantized."""
    download_bytes: Size
    """The size of the teacher's download, in bytes."""


class CpuRates(Document):
    """The speed of a CPU, as prepare's probe measured it."""

    cores: Annotated[int, Field(ge=1, le=2**16)]
    """The number of CPU cores that prepare probed."""
    operations: Annotated[int, Field(ge=1, le=2**53)]
    """The floating-point operations a second that the probed cores reach in a matrix product."""
    bandwidth: Annotated[int, Field(ge=1, le=2**53)]
    """The bytes of memory that the probed cores read and write in a second."""
    import_seconds: Annotated[float, Field(ge=0, le=10**6)]
    """The seconds of CPU time that prepare took to load its libraries."""


class ChosenTraining(Document):
    """The settings that prepare chose for a small data set, because the spec leaves them open."""

    epochs: Annotated[int, Field(ge=1, le=100)]
    """The number of passes over the training rows."""
    learning_rate: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The peak learning rate. Absent if the spec sets it, or if every weight trains."""

    def applied_to(self, spec: JobSpec, global_batch_size: int) -> JobSpec:
        rate = self.learning_rate or spec.training.learning_rate
        return spec.with_training(epochs=self.epochs, global_batch_size=global_batch_size, learning_rate=rate)


class Facts(Document):
    """What the prepare step found out about the model and the rows. The plan is made from it."""

    parameters: Size
    """The number of parameters in the base model."""
    trainable_parameters: Size
    """The number of parameters that train."""
    trains: Annotated[str, Field(max_length=MAX_TRAINS_CHARACTERS)] | None = None
    """Which layers train, and which parts of the model stay frozen."""
    layers: Annotated[int, Field(ge=0, le=2**12)]
    """The number of layers in the model."""
    hidden_size: Annotated[int, Field(ge=0, le=2**20)]
    """The model's hidden size."""
    shape: Shape | None = None
    """The sizes that decide the model's memory. If absent, those of a Llama of the same depth and width are assumed."""
    stored_as: StoredQuantization | None = None
    """How the base model's files are quantized. 4bit and 8bit are bitsandbytes' formats, and stay so in training."""
    download_bytes: Size
    """The size of the model's download, in bytes."""
    teacher: TeacherFacts | None = None
    """For method distill: the teacher's sizes."""
    needs_merging: Annotated[str, Field(max_length=100)] | None = None
    """Why inference servers cannot load this adapter. If set, a merged model is saved too, if there is room."""
    merge_bytes: Size | None = None
    """The bytes of memory that merging the adapter takes, if that needs a whole layer at a time."""
    rows: Count
    """The number of training rows that were kept."""
    eval_rows: Count = 0
    """The number of evaluation rows that were kept."""
    teacher_rows: Count | None = None
    """The number of training rows whose answer dataset.teacher wrote."""
    teacher_requests: Count | None = None
    """Only for `finetune plan`: the most new answers that a run would ask dataset.teacher for."""
    dropped: Count = 0
    """The number of training rows that were left out. The warning RowsDropped gives the causes."""
    truncated: Count = 0
    """The number of training rows that were kept, but cut to dataset.maxLength."""
    tokens: Count
    """Tokens in the training rows."""
    learned_tokens: Count | None = None
    """The tokens in the training rows that count toward the loss."""
    images: Count | None = None
    """Images in the training rows, if there are any."""
    image_tokens: Count | None = None
    """The tokens that stand for images in the training rows."""
    image_bytes: Size | None = None
    """The size of the run's copy of its images, in bytes."""
    tokens_per_step: Size | None = None
    """Tokens in a step of the global batch, on average."""
    longest_row: Annotated[int, Field(ge=1, lt=2**31)]
    """Tokens in the longest row, or packed sequence; for dpo, one side of a pair; with any sampled completion."""
    second_longest_row: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """The most tokens of a row in any micro batch but a step's first, which gets the longest. Absent if unknown."""
    lowest_row_limit: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """What longestRow would be without the longest 1% of the rows. Absent if no more rows may be dropped."""
    heaviest_batches: TokensByBatchSize = []
    """The most tokens in any micro batch of the run, without padding, for micro batch sizes of 1, 2, 4 and so on."""
    shared_starts: SharedStarts | None = None
    """Set if rows begin alike, as with a long system prompt, and the model can compute such a start once."""
    global_batch_size: Annotated[int, Field(ge=1, le=2**20)]
    """The rows in each optimizer step, over all devices. It is fixed for the run."""
    total_steps: Count
    """The number of optimizer steps in the run."""
    chosen: ChosenTraining | None = None
    """Set if the data set is so small that the epochs and the batch, and perhaps the learning rate, follow from it."""
    cpu_rates: CpuRates | None = None
    """For accelerator cpu: the speed of the machine that prepare ran on."""
    checkpoint_layout: CheckpointLayout | None = None
    """The layout of the newest checkpoint that prepare found."""

    @property
    def bytes_to_download(self) -> int:
        """Of all the models that a training pod loads."""
        return self.download_bytes + (self.teacher.download_bytes if self.teacher else 0)

    def applied_to(self, spec: JobSpec) -> JobSpec:
        """The spec as the run trains by it: with what prepare chose for the fields that it leaves open."""
        return self.chosen.applied_to(spec, self.global_batch_size) if self.chosen else spec


def operations_per_token(facts: Facts, *, adapted: bool, shared: float = 0) -> float:
    """A token's operations in products with weights: none recomputed, and the output layer's only if it is learned.

    The fraction `shared` of the tokens passes through no other layer.
    """
    if facts.shape is None:
        return (4 if adapted else 6) * facts.parameters
    head = min(facts.shape.vocabulary * facts.hidden_size, facts.shape.active)
    learned = min(1, facts.learned_tokens / facts.tokens) if facts.tokens and facts.learned_tokens else 1
    weights = (facts.shape.active - head) * (1 - shared) + head * learned
    return 4 * weights + 6 * facts.trainable_parameters * (1 - shared) if adapted else 6 * weights
