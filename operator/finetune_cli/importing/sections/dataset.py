"""The parts of spec.dataset that the tools express alike."""

import posixpath

from finetune_api.base import Json
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.locations import hub_or_path_uri, input_uri
from finetune_cli.importing.settings import Settings

# The names that the trainer reads as each role.
SPEAKERS = {
    "system": ("system", "developer"),
    "user": ("human", "user"),
    "assistant": ("gpt", "assistant", "chatgpt", "bot", "model"),
    "tool": ("observation", "tool", "function"),
}
NO_RANDOM_DRAW = "the first rows are taken, not a random draw, and none is repeated"
_FILE_LOADERS = ("json", "csv", "parquet", "arrow", "text")
_FORMATS = {frozenset({"text"}): "text", frozenset({"messages"}): "chat"}


def load_dataset_sources(draft: Draft, entry: Settings) -> list[Json]:
    """From the arguments of datasets.load_dataset: one source, or one for each of data_files."""
    path, files, folder = entry.text("path"), entry.texts("data_files"), entry.text("data_dir")
    reading = {"subset": entry.text("name"), "revision": entry.text("revision"), "split": entry.text("split")}
    if not path:
        draft.note(Kind.REFUSED, entry.path("path"), "it is not set. Name the data set")
        return []
    parts = [posixpath.join(folder or "", file) for file in files] or ([folder] if folder else [])
    if path in _FILE_LOADERS and parts:
        uris = [input_uri(draft, entry.path("data_files"), part) for part in parts]
    else:
        uri = hub_or_path_uri(draft, entry.path("path"), path)
        if uri.startswith("hf://"):
            uris = [f"hf://datasets/{uri.removeprefix('hf://')}/{part}" for part in parts] or [uri]
        else:
            uris = [input_uri(draft, entry.path("data_files"), part) for part in files] or [posixpath.join(uri, *parts)]
    if len(uris) > 1 and "[" in (reading["split"] or ""):
        draft.note(Kind.DIFFERS, entry.path("split"), "the slice is taken from each file, not from all as one")
    return [source_at(draft, entry.path("path"), uri, **reading) for uri in uris]


def source_at(draft: Draft, setting: str, uri: str, **reading: str | None) -> Json:
    source = {"uri": uri} | {name: value for name, value in reading.items() if value}
    if not uri.startswith("hf://") and [source.pop(name) for name in ("subset", "revision") if name in source]:
        draft.note(Kind.LEFT_OUT, setting, "only a data set on the Hub has a subset or a revision")
    if source.get("split") == "train":
        del source["split"]
    return source


def row_format(name: str, **columns: str | None) -> Json:
    renamed = {ours: theirs for ours, theirs in columns.items() if theirs and theirs != ours}
    return {"format": name} | ({"columns": renamed} if renamed else {})


def format_of_kept_columns(draft: Draft, entry: Settings) -> Json:
    """The other tool drops every column that `columns` does not list, which decides the kind of row."""
    columns = set(entry.texts("columns")) - {"chat_template_kwargs", "tools"}
    if kind := _FORMATS.get(frozenset(columns)):
        return row_format(kind)
    if columns and not {"chosen", "rejected"} <= columns:
        draft.note(Kind.CHECK, entry.path("columns"), "all columns stay in view; set format if others mislead")
    return {}


def keep_first(draft: Draft, setting: str, source: Json, rows: int) -> None:
    split = source.get("split", "train")
    if "[" in split or "+" in split:
        draft.note(Kind.MISSING, setting, f"the split {split} cannot be sliced again, so all of it is used")
    else:
        source["split"] = f"{split}[:{rows}]"


def put_sources(draft: Draft, setting: str, sources: list[Json]) -> None:
    if len(sources) == 1 and "weight" not in sources[0]:
        for name, value in sources[0].items():
            draft.put(f"dataset.{name}", value, setting)
    elif sources:
        draft.put("dataset.sources", sources, setting)
    elif not draft.has(Kind.REFUSED):
        draft.note(Kind.REFUSED, setting, "it is not set, so there is nothing to train on. Name the data set")


def put_eval_source(draft: Draft, setting: str, sources: list[Json]) -> None:
    if not sources:
        return
    if len(sources) > 1:
        draft.note(Kind.MISSING, setting, "a job evaluates on one source, so only the first is used")
    source = {name: value for name, value in sources[0].items() if name != "weight"}
    # What eval leaves out, it takes from the training source.
    neutral: Json = {"split": "train", "columns": {}}
    if source["uri"].startswith("hf://"):
        neutral |= {"subset": "default", "revision": "main"}
    inherited = {name: value for name, value in neutral.items() if draft.get(f"dataset.{name}")}
    draft.put("dataset.eval", source | {name: source.get(name, value) for name, value in inherited.items()}, setting)


def put_held_out(draft: Draft, settings: Settings, name: str) -> None:
    size = settings.number(name)
    if size and draft.get("dataset.eval"):
        draft.note(Kind.LEFT_OUT, name, "the job has an evaluation set of its own")
    elif size:
        draft.put("dataset.eval", {"fraction": size} if size < 1 else {"rows": int(size)}, name)


def put_max_length(draft: Draft, settings: Settings, *names: str, default: int) -> None:
    """The tool cuts rows even where its config does not say so, and this project only where the manifest does."""
    if (length := settings.integer(*names, minimum=1)) is None:
        text = f"the tool's default is {default}, so longer rows are cut. Remove dataset.maxLength to keep them whole"
        draft.note(Kind.CHECK, names[0], text)
    draft.put("dataset.maxLength", length or default, settings.path(*names))
