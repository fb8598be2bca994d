"""The rows to train and evaluate on."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from finetune_api.base import Json, SpecPart, at_most_one_of, rule, rules
from finetune_api.spec.fields import DataUri, FreeForm, Name, Positive
from finetune_api.spec.teacher import Teacher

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
    """The column with a plain text, all of which is learned."""
    messages: Name | None = None
    """The column with a conversation: a list of {role, content}, or ShareGPT's {from, value}."""
    tools: Name | None = None
    """The column with the JSON schemas of the tools that a conversation may call."""
    system: Name | None = None
    """The column with a system prompt."""
    prompt: Name | None = None
    """The column with the prompt: a text, or a list of messages."""
    completion: Name | None = None
    """The column with the answer to the prompt."""
    instruction: Name | None = None
    """The column with the task of a row in Alpaca's format (instruction, input, output)."""
    input: Name | None = None
    """The column with a context, such as a passage, which is put after the instruction or the prompt."""
    output: Name | None = None
    """The column with the answer of a row in Alpaca's format (instruction, input, output)."""
    chosen: Name | None = None
    """The column with the better answer of a preference pair. Method sft learns this one alone."""
    rejected: Name | None = None
    """The column with the worse answer of a preference pair, for method dpo."""
    label: Name | None = None
    """The column that says whether the answer is good, with true or false. Method kto learns from both kinds, and sft
    drops the bad."""
    images: Name | None = None
    """The column with a row's images: paths relative to the row's file, URIs, data: URLs, or bytes."""


_URI = """Where the rows are: a data set on the Hugging Face Hub (hf://org/name), a YTsaurus table, or a file, folder
    or glob, such as hf://datasets/org/name/path, pvc://claim/path, s3://bucket/path or configmap://name/key."""
_HUB_ONLY = rule(
    "!has(self.uri) || self.uri.startsWith('hf://')"
    " || (!has(self.subset) && (!has(self.revision) || self.revision == 'main'))",
    "subset and revision apply to an hf:// uri alone; remove them",
)


class _Reading(SpecPart):
    subset: Name | None = None
    """Which subset (configuration) of a data set on the Hugging Face Hub to read."""
    revision: Name = "main"
    """A branch, tag or commit of a data set on the Hugging Face Hub."""
    split: Split = "train"
    """The split to read, which may be sliced: train[:1000], train[10%:]. A file or a glob is one split, named train. In
    a folder, each file's name tells its split, as in test.jsonl."""
    format: RowFormat = "auto"
    """The kind of row. auto detects it from the first row's columns. Method dpo reads preference rows, and grpo and
    distill read prompt rows."""
    columns: Columns = Columns()
    """Which of your columns holds what, where their names are not the usual ones: {prompt: ticket, completion:
    reply}."""
    derive: Derive = {}
    """New columns, each made by a Jinja template from the row's own: {prompt: "{{ subject }}: {{ body }}"}."""


class Source(_Reading):
    """One data set or file, with how it is read and how much of it an epoch takes."""

    model_config = ConfigDict(json_schema_extra=rules(_HUB_ONLY))

    uri: DataUri = Field(description=_URI)
    weight: Annotated[float, Field(gt=0, le=100)] = 1
    """How much of this source an epoch takes. 0.5 is half of its rows, and the other half in the next epoch; 2 is each
    row twice."""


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
    """The data set or file with the evaluation rows, in any form that dataset.uri takes. Unless set, that of each
    training source."""
    subset: Name | None = None
    """The subset of a Hub data set that has the evaluation rows. Unless set, dataset.subset."""
    revision: Name | None = None
    """The branch, tag or commit of a Hub data set that has the evaluation rows. Unless set, dataset.revision."""
    split: Split | None = None
    """The split that has the evaluation rows, such as test or test[:500]. Unless set, the same as dataset.split."""
    format: RowFormat | None = None
    """The kind of the evaluation rows. Unless set, dataset.format."""
    columns: Columns | None = None
    """Which column of the evaluation rows holds what. Unless set, dataset.columns."""
    derive: Derive | None = None
    """New columns of the evaluation rows, each made by a Jinja template. Unless set, dataset.derive."""
    rows: Positive | None = None
    """Hold out this many of the training rows for evaluation, or as near to it as whole groups of rows allow. They are
    chosen by their content and training.seed."""
    fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Hold out about this fraction of the training rows for evaluation, such as 0.1. They are chosen by their content
    and training.seed, so a row stays on its side as the data grows."""
    group_by: Name | None = None
    """A column, derived or not, such as a thread's or a customer's ID. Rows with the same value in it are never on both
    sides of the split."""
    overlap: Literal["remove", "keep"] | None = None
    """What becomes of a training row whose prompt is a copy or a near copy of a held-out one. remove, the default: it
    is held out too, or dropped if the evaluation rows have their own source. keep: it is trained on."""

    @property
    def is_part_of_training_sources(self) -> bool:
        return bool(self.rows or self.fraction)

    @property
    def keeps_overlap(self) -> bool:
        return self.overlap == "keep"


class SuiteDataset(_Reading):
    """The rows of a suite. They take nothing from spec.dataset but how rows become tokens."""

    model_config = ConfigDict(json_schema_extra=rules(_HUB_ONLY))

    uri: DataUri = Field(description=_URI)
    system_prompt: Annotated[str, Field(min_length=1, max_length=65536)] | None = None
    """A system prompt for the suite's rows that have none. dataset.systemPrompt does not apply to them."""

    @property
    def source(self) -> Source:
        return Source.model_validate(_source_fields(self))


class Dataset(_Reading):
    """Where a job's rows are, and how they become tokens."""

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
    """Several data sets or files to train on, in place of dataset.uri. Their rows are shuffled together."""
    eval: Eval | None = None
    """The rows to evaluate on, which are never trained on: another source, or a held-out part of the training rows."""
    teacher: Teacher | None = None
    """A larger model that answers each row that has a prompt and no answer, before any device is claimed. It is also
    scored on the held-out rows."""
    template: Literal["auto", "chat", "plain"] = "auto"
    """How a prompt and its completion are joined. chat: as a user's and an assistant's turn of the chat template.
    plain: one after the other, as they are. auto: chat if the tokenizer has a chat template."""
    template_args: Annotated[FreeForm, Field(max_length=32)] = {}
    """Variables for the chat template: {enable_thinking: false}. A row's chat_template_kwargs column overrides them."""
    system_prompt: Annotated[str, Field(min_length=1, max_length=65536)] | None = None
    """A system prompt for rows that have none, and for output.samples."""
    max_length: Annotated[int, Field(ge=2, lt=2**31)] | None = None
    """Truncate rows to this many tokens, or to the model's own limit if that is lower. Unless set, long plain text is
    split, and other rows too long for the model or the device are dropped; over 1% of them fail the job."""
    max_dropped_fraction: Annotated[float, Field(ge=0, le=1)] | None = None
    """The job fails if more than this fraction of a source's rows is dropped for a fault, such as an empty answer.
    Unless set, a tenth, or 5 rows if that is more."""
    max_image_pixels: Annotated[int, Field(ge=1024, lt=2**31)] | None = None
    """Scale larger images down to this many pixels (width times height). Some models take more tokens for a larger
    image."""
    loss_on: Literal["auto", "completions", "all"] = "auto"
    """Which tokens are learned. completions: only the completion, or the assistant's turns. all: the prompt too. auto:
    completions, but all of a plain text."""
    packing: Literal["none", "whole", "wrapped"] = "none"
    """Join rows into longer sequences, which the batch size then counts. whole: rows stay whole, and do not attend to
    each other. wrapped: rows are joined and cut anywhere. A sequence has maxLength tokens, or else 2048; whole makes
    room for the longest row. Evaluation rows are never packed."""

    @property
    def training_sources(self) -> dict[str, Source]:
        """The sources to train on, each by its place in the spec."""
        if self.sources:
            return {f"dataset.sources[{index}]": source for index, source in enumerate(self.sources)}
        return {"dataset": Source.model_validate(_source_fields(self))}

    @property
    def eval_sources(self) -> list[Source]:
        """The sources to evaluate on. Empty if there is no evaluation, or if its rows are held out."""
        if self.eval is None or self.eval.is_part_of_training_sources:
            return []
        inherited = [source.as_written() for source in self.training_sources.values()]
        if self.eval.uri and len(inherited) > 1:
            inherited = [{}]
        return [Source.model_validate(fields | _source_fields(self.eval)) for fields in inherited]


def _source_fields(part: SpecPart) -> Json:
    return {key: value for key, value in part.as_written().items() if key in _SOURCE_FIELDS}
