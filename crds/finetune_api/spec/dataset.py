"""The rows to train and evaluate on."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from finetune_api.base import SpecPart, at_most_one_of, rule, rules
from finetune_api.spec.fields import DataUri, FreeForm, Name, Positive

SEQUENCE_TOKENS = 2048  # of a packed sequence, and of a chunk of a long plain text, unless maxLength is set
_SLICE = r"[A-Za-z0-9_]+([.][A-Za-z0-9_]+)*(\\[(-?[0-9_]+%?)?:(-?[0-9_]+%?)?\\])?"
Split = Annotated[
    str,
    Field(
        max_length=256,
        json_schema_extra=rules(
            rule(
                f"self.matches('^{_SLICE}( *[+] *{_SLICE})*$')",
                "%s is no split; write it like train, train[:1000], train[10%%:] or train[:100]+test",
                "self",
            )
        ),
    ),
]
RowFormat = Literal["auto", "chat", "promptCompletion", "text", "alpaca", "preference", "prompt"]
Derive = Annotated[dict[str, Annotated[str, Field(min_length=1, max_length=8192)]], Field(max_length=32)]
_SOURCE_FIELDS = ("uri", "subset", "revision", "split", "format", "columns", "derive")
_HAS_A_SOURCE = " || ".join(f"has(self.{field})" for field in _SOURCE_FIELDS)


class Columns(SpecPart):
    text: Name | None = None
    """The column with a plain text."""
    messages: Name | None = None
    """The column with a conversation: a list of {role, content}, or ShareGPT's {from, value}."""
    tools: Name | None = None
    """The column with the tools that a conversation may call."""
    system: Name | None = None
    """The column with a system prompt."""
    prompt: Name | None = None
    """The column with a prompt."""
    completion: Name | None = None
    """The column with the answer to the prompt."""
    instruction: Name | None = None
    """The column with an Alpaca row's task."""
    input: Name | None = None
    """The column with what that task is about."""
    output: Name | None = None
    """The column with an Alpaca row's answer."""
    chosen: Name | None = None
    """The column with the better answer of a pair, which is the one that sft learns."""
    rejected: Name | None = None
    """The column with the worse answer of a pair."""
    images: Name | None = None
    """The column with a row's images: paths from the row's file, URIs, data: URLs, or bytes."""


_URI = """A data set on the Hub (hf://org/name), a YTsaurus table, or a file, folder or glob on any store, such as
    hf://datasets/org/name/path, pvc://claim/path, s3://bucket/path or configmap://name/key."""
_HUB_ONLY = rule(
    "!has(self.uri) || self.uri.startsWith('hf://')"
    " || (!has(self.subset) && (!has(self.revision) || self.revision == 'main'))",
    "subset and revision apply to an hf:// uri alone; remove them",
)


class _Reading(SpecPart):
    subset: Name | None = None
    """A Hub data set's configuration."""
    revision: Name = "main"
    """A branch, tag or commit of a Hub data set."""
    split: Split = "train"
    """The split, with the datasets library's slices: train[:1000], train[10%:]. A file or a glob is one split,
    train; a folder's splits go by its files' names."""
    format: RowFormat = "auto"
    """The kind of row. auto tells it from the first row's columns. dpo needs preference; prompt is for grpo."""
    columns: Columns = Columns()
    """Our names for the data's columns, where they differ: {prompt: question}."""
    derive: Derive = {}
    """New columns, each made by a Jinja template from the row's own: {prompt: "{{ subject }}: {{ body }}"}."""


class Source(_Reading):
    model_config = ConfigDict(json_schema_extra=rules(_HUB_ONLY))

    uri: DataUri = Field(description=_URI)
    weight: Annotated[float, Field(gt=0, le=100)] = 1
    """The share of its rows that an epoch takes: 0.5 is half of them, other ones each epoch; 2 is each twice."""


class Eval(SpecPart):
    model_config = ConfigDict(
        json_schema_extra=rules(
            at_most_one_of("rows", "fraction"),
            rule(
                "has(self.rows) || has(self.fraction) || has(self.uri) || has(self.subset) || has(self.split)"
                " || has(self.revision)",
                "this would evaluate on the training rows; set uri, split, rows or fraction",
            ),
            rule(
                f"!(has(self.rows) || has(self.fraction)) || !({_HAS_A_SOURCE})",
                "rows and fraction hold out training rows and take no source; to shorten a source, slice its split",
            ),
        )
    )

    uri: DataUri | None = None
    """The evaluation rows' data set or file. Unless set, that of each training source."""
    subset: Name | None = None
    """Unless set, dataset.subset."""
    revision: Name | None = None
    """Unless set, dataset.revision."""
    split: Split | None = None
    """Unless set, dataset.split, with its slice."""
    format: RowFormat | None = None
    """Unless set, dataset.format."""
    columns: Columns | None = None
    """Unless set, dataset.columns."""
    derive: Derive | None = None
    """Unless set, dataset.derive."""
    rows: Positive | None = None
    """Hold out this many training rows, chosen by training.seed."""
    fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Hold out this share of the training rows, chosen by training.seed."""


class Dataset(_Reading):
    model_config = ConfigDict(
        json_schema_extra=rules(
            _HUB_ONLY,
            rule("has(self.uri) || has(self.sources)", "set uri, or list several under sources"),
            rule(
                f"!has(self.sources) || !({_HAS_A_SOURCE})", "with sources, uri, split and the like go in each source"
            ),
        )
    )

    uri: DataUri | None = Field(None, description=_URI)
    sources: Annotated[list[Source], Field(min_length=1, max_length=32)] | None = None
    """Several sources, in place of uri. Their rows are shuffled together."""
    eval: Eval | None = None
    """Rows to measure the loss on, and never to train on: another source, or a part of this one."""
    template: Literal["auto", "chat", "plain"] = "auto"
    """How a prompt and its completion are joined. chat: as a user and an assistant turn. plain: as they are.
    auto: chat if the tokenizer has a chat template."""
    template_args: Annotated[FreeForm, Field(max_length=32)] = {}
    """Variables for the chat template: {enable_thinking: false}. A row's chat_template_kwargs outranks them."""
    system_prompt: Annotated[str, Field(min_length=1, max_length=65536)] | None = None
    """A system prompt for rows that have none, and for output.samples."""
    max_length: Annotated[int, Field(ge=2, lt=2**31)] | None = None
    """Cut rows to this many tokens, or to the model's own limit if that is lower. Unless set, no row is cut: those too
    long for the model or the device are dropped if they are 1% at most, and otherwise fail the job."""
    max_dropped_fraction: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of a source's rows that may be dropped for a fault, such as an empty answer. More fail the job. Unless
    set, a tenth, or 5 rows if that is more."""
    max_image_pixels: Annotated[int, Field(ge=1024, lt=2**31)] | None = None
    """A larger image is scaled down to this many pixels, since some models spend tokens by an image's size."""
    loss_on: Literal["auto", "completions", "all"] = "auto"
    """Which tokens are learned. completions: the completion, or every assistant turn. auto: those where rows have
    them, else all."""
    packing: Literal["none", "whole", "wrapped"] = "none"
    """whole fills each sequence with whole rows, which do not attend to each other. wrapped joins rows and cuts
    them anywhere. A sequence has maxLength tokens, or else 2048, or with whole those of the longest row if that is
    more. The batch size then counts sequences. Evaluation rows are never packed."""

    @property
    def training_sources(self) -> dict[str, Source]:
        """By the field that has each."""
        if self.sources:
            return {f"dataset.sources[{index}]": source for index, source in enumerate(self.sources)}
        short_form = {key: value for key, value in self.as_written().items() if key in _SOURCE_FIELDS}
        return {"dataset": Source.model_validate(short_form)}

    @property
    def eval_sources(self) -> list[Source]:
        """Empty if there is no evaluation, or its rows are held out."""
        if self.eval is None or self.eval.rows or self.eval.fraction:
            return []
        inherited = [source.as_written() for source in self.training_sources.values()]
        if self.eval.uri and len(inherited) > 1:
            inherited = [{}]
        return [Source.model_validate(fields | self.eval.as_written()) for fields in inherited]
