"""The rows to train and evaluate on."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from finetune_api.base import SpecPart, at_most_one_of, rule, rules
from finetune_api.spec.fields import DataUri, Name, Positive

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
RowFormat = Literal["auto", "chat", "promptCompletion", "text"]
_SOURCE_FIELDS = ("uri", "subset", "revision", "split", "format", "columns")
_HAS_A_SOURCE = " || ".join(f"has(self.{field})" for field in _SOURCE_FIELDS)


class Columns(SpecPart):
    text: Name | None = None
    """The column with a plain text."""
    messages: Name | None = None
    """The column with a conversation: a list of {role, content}."""
    tools: Name | None = None
    """The column with the tools that a conversation may call."""
    system: Name | None = None
    """The column with a system prompt."""
    prompt: Name | None = None
    """The column with a prompt."""
    completion: Name | None = None
    """The column with the answer to the prompt."""


class Source(SpecPart):
    uri: DataUri
    """A data set on the Hub (hf://org/name), or a JSON Lines file: hf://datasets/org/name/file, pvc://claim/file,
    configmap://name/key or /file."""
    subset: Name | None = None
    """A Hub data set's configuration."""
    revision: Name = "main"
    """A branch, tag or commit of a Hub data set."""
    split: Split = "train"
    """The split, with the datasets library's slices: train[:1000], train[10%:]. A file is one split, train."""
    format: RowFormat = "auto"
    """The kind of row. auto tells it from the first row's columns."""
    columns: Columns = Columns()
    """Our names for the data's columns, where they differ: {prompt: question}."""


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
    """The evaluation rows' data set or file. Unless set, dataset.uri."""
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
    rows: Positive | None = None
    """Hold out this many training rows, chosen by training.seed."""
    fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Hold out this share of the training rows, chosen by training.seed."""


class Dataset(Source):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "self.uri.startsWith('hf://')"
                " || (!has(self.subset) && (!has(self.revision) || self.revision == 'main'))",
                "subset and revision apply to an hf:// uri alone; remove them",
            )
        )
    )

    eval: Eval | None = None
    """Rows to measure the loss on, and never to train on: another source, or a part of this one."""
    template: Literal["auto", "chat", "plain"] = "auto"
    """How a prompt and its completion are joined. chat: as a user and an assistant turn. plain: as they are.
    auto: chat if the tokenizer has a chat template."""
    system_prompt: Annotated[str, Field(min_length=1, max_length=65536)] | None = None
    """A system prompt for rows that have none, and for output.samples."""
    max_length: Annotated[int, Field(ge=2, lt=2**31)] = 2048
    """Rows are cut to this many tokens, or to the model's own limit if that is lower."""
    loss_on: Literal["auto", "completions", "all"] = "auto"
    """Which tokens are learned. completions: the completion, or every assistant turn. auto: those where rows have
    them, else all."""

    @property
    def eval_source(self) -> Source | None:
        """Where the evaluation rows come from, unless they are held out."""
        if self.eval is None or self.eval.rows or self.eval.fraction:
            return None
        inherited = {key: value for key, value in self.as_written().items() if key in _SOURCE_FIELDS}
        return Source.model_validate(inherited | self.eval.as_written())
