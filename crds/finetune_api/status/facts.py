"""What prepare finds out, and the plan is made from. It comes from a pod, so every field is bounded."""

from typing import Annotated, Literal

from pydantic import Field

from finetune_api.base import Count, Document

Size = Annotated[int, Field(ge=0, le=2**44)]
Width = Annotated[int, Field(ge=0, le=2**30)]
StoredQuantization = Literal["mxfp4", "fp8", "4bit", "8bit"]
MAX_TRAINS_CHARACTERS = 200
QUERIES_IN_A_BLOCK = 128


class CheckpointLayout(Document):
    stage: Annotated[int, Field(ge=0, le=3)]
    """The ZeRO stage."""
    devices: Count
    """The number of devices."""


class Shape(Document):
    vocabulary: Width
    """The number of tokens that the model knows."""
    tied: bool
    """Whether the input and the output embedding are one weight."""
    heads: Width
    """Attention heads."""
    attention: Literal["paddingFree", "fused", "eager"]
    """The fastest attention that the architecture allows."""
    attends_in_blocks: bool | None = None
    """Whether an eager attention holds the scores of only a block of queries at a time."""
    attention_dropout: bool = False
    """Whether attention drops weights in training."""
    activations_per_token: Width = Field(alias="kept")
    """The values of one token that a layer keeps for the backward pass, whichever weights train."""
    working: Width | None = None
    """The values of one token that the largest layer holds at the peak of its backward pass."""
    cannot_recompute: bool | None = None
    """Whether the architecture lacks activation checkpointing."""
    balances_experts: bool | None = None
    """Whether its config asks for a loss that evens out the experts, beside which the logits are taken in chunks."""
    norms: Width
    """The values that pass through its normalizations."""
    inputs: Width
    """The values that its linear maps read, and keep if they train."""
    cached: Width | None = None
    """For grpo: the values of one token that a layer keeps while it generates."""
    adapter_inputs: Width = 0
    """The values that its adapters read, counted once for each adapter."""
    adapter_shared_inputs: Width = 0
    """The same, counted once."""
    rebuilt: Size | None = None
    """The weights that a layer's adapters add themselves to in each pass, and so copy: fused experts."""
    trains_embeddings: bool = False
    """Whether the embeddings train beside an adapter."""
    linear_sides: Size
    """The inputs and outputs of all linear maps: the parameters of an adapter of rank 1."""
    quantizable: Size
    """The parameters that model.quantization shrinks."""
    active: Size
    """The parameters that each token is multiplied with."""
    largest_layer: Size
    """The parameters of the largest layer."""
    pixel_bytes: Size | None = None
    """What the processor makes of one row's images, at most."""
    tower_bytes: Size | None = None
    """What the tower holds at its peak for those images."""
    tower_calls_vary: bool | None = None
    """Whether the tower calls its layers once for each image, so that ranks which share them would fall out of step."""


class CpuRates(Document):
    cores: Annotated[int, Field(ge=1, le=2**16)]
    """The cores that were probed."""
    operations: Annotated[int, Field(ge=1, le=2**53)]
    """What they do in a second of a matrix product."""
    bandwidth: Annotated[int, Field(ge=1, le=2**53)]
    """The bytes that they read and write in a second."""
    import_seconds: Annotated[float, Field(ge=0, le=10**6)]
    """The CPU time that loading the libraries took."""


class Facts(Document):
    parameters: Size
    """The base model's parameters."""
    trainable_parameters: Size
    """The parameters that train."""
    trains: Annotated[str, Field(max_length=MAX_TRAINS_CHARACTERS)] | None = None
    """Which layers those are, and which parts of the model stay frozen."""
    layers: Annotated[int, Field(ge=0, le=2**12)]
    """The model's layers."""
    hidden_size: Annotated[int, Field(ge=0, le=2**20)]
    """The model's width."""
    shape: Shape | None = None
    """What decides the model's memory. Absent, it is taken for a Llama of that depth and width."""
    stored_as: StoredQuantization | None = None
    """How the base model's weights are quantized in its files. 4bit and 8bit are bitsandbytes', and stay so."""
    download_bytes: Size
    """The size of the model's download."""
    needs_merging: Annotated[str, Field(max_length=100)] | None = None
    """What about the adapter servers refuse or misread. It is then also merged, where there is room."""
    merge_bytes: Size | None = None
    """The memory that merging the adapter takes, if that needs a whole layer at a time."""
    rows: Count
    """Training rows kept."""
    eval_rows: Count = 0
    """Evaluation rows kept."""
    dropped: Count = 0
    """Training rows left out. The warning RowsDropped gives the causes."""
    truncated: Count = 0
    """Training rows kept, but cut to maxLength."""
    tokens: Count
    """Tokens in the training rows."""
    learned_tokens: Count | None = None
    """Those of them that get a loss."""
    images: Count | None = None
    """Images in the training rows, if there are any."""
    image_tokens: Count | None = None
    """The tokens that stand for them."""
    image_bytes: Size | None = None
    """The size of the run's copy of its images."""
    tokens_per_step: Size | None = None
    """Tokens in a step of the global batch, on average."""
    longest_row: Annotated[int, Field(ge=1, lt=2**31)]
    """Tokens in the longest row, or packed sequence; for dpo, one side of a pair; for grpo, with its completion."""
    lowest_row_limit: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """The least that longestRow becomes if 1% of the rows are dropped. Absent if none may be, as after a checkpoint."""
    heaviest_batches: Annotated[list[Annotated[int, Field(ge=1, le=2**44)]], Field(max_length=9)] = []
    """Tokens in the run's heaviest micro batch of 1, 2, 4, 8 and more rows, with no padding."""
    global_batch_size: Annotated[int, Field(ge=1, le=2**20)]
    """Rows per step, fixed for the run."""
    total_steps: Count
    """Steps in the run."""
    cpu_rates: CpuRates | None = None
    """For accelerator cpu: the speed of the machine that prepare ran on."""
    checkpoint_layout: CheckpointLayout | None = None
    """The layout of the newest checkpoint that prepare found."""
