"""spec.dataset, from the names that a LLaMA-Factory config looks up in dataset_info.json."""

import posixpath

from finetune_api.base import Json
from finetune_api.reasons import did_you_mean
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.leftovers import NOT_TEXT
from finetune_cli.importing.locations import find, input_uri, read_mapping
from finetune_cli.importing.sections import dataset
from finetune_cli.importing.settings import Settings, quoted

_TAGS = {
    "role_tag": ("from", "role"),
    "content_tag": ("value", "content"),
    "user_tag": dataset.SPEAKERS["user"],
    "assistant_tag": dataset.SPEAKERS["assistant"],
    "observation_tag": dataset.SPEAKERS["tool"],
    "function_tag": ("function_call",),
    "system_tag": dataset.SPEAKERS["system"],
}
# An entry that has `columns` gets none of these.
_DEFAULT_COLUMNS = {"prompt": "instruction", "query": "input", "response": "output", "messages": "conversations"}


def convert_data(draft: Draft, settings: Settings, stage: str) -> None:
    folder, limit = settings.text("dataset_dir") or "data", settings.integer("max_samples", minimum=1)
    for setting, put in (("dataset", dataset.put_sources), ("eval_dataset", dataset.put_eval_source)):
        names = settings.texts(setting, separator=",")
        entries = _look_up(draft, setting, folder, names) if names else []
        sources = [
            _source(draft, settings.add_section(entry, f"{name}."), folder, stage, limit) for name, entry in entries
        ]
        put(draft, setting, sources)
    dataset.put_held_out(draft, settings, "val_size")
    if (mixing := settings.word("mix_strategy")) not in (None, "concat"):
        draft.note(Kind.MISSING, "mix_strategy", f"it is {quoted(mixing)}, but all rows are shuffled together here")

    dataset.put_max_length(draft, settings, "cutoff_len", default=2048)
    draft.put("dataset.lossOn", "all" if settings.flag("train_on_prompt") else None)
    packs, isolates = settings.flag("packing"), settings.flag("neat_packing")
    if stage == "pt":
        draft.put("dataset.packing", None if packs is False else "wrapped")
        return
    draft.note(Kind.DIFFERS, "cutoff_len", "a longer row loses its end here, not part of both prompt and answer")
    if stage == "sft" and (packs or isolates):
        draft.put("dataset.packing", "whole")
        if not isolates:
            draft.note(Kind.DIFFERS, "packing", "packed rows never attend to each other here, as with neat_packing")


def _look_up(draft: Draft, setting: str, folder: str, names: list[str]) -> list[tuple[str, Json]]:
    if folder == "ONLINE":
        return [(name, {"hf_hub_url": name}) for name in names]
    written = posixpath.join(folder, "dataset_info.json")
    if not (path := find(draft.folder, written)):
        text = f"{quoted(written)} was not found. Import from where LLaMA-Factory was run, or add -- --dataset_dir DIR"
        draft.note(Kind.REFUSED, "dataset_dir", text)
        return []
    catalog = Settings(read_mapping(str(path)), "dataset_info.json: ")
    known = [name for _, name, _ in catalog.unread()]
    for name in names:
        if name not in known:
            cure = f"{did_you_mean(name, known)} Correct the name, or add it there"
            draft.note(Kind.REFUSED, setting, f"{quoted(name)} is not in {written}.{cure}")
    return [(name, catalog.mapping(name)) for name in names if name in known]


def _source(draft: Draft, entry: Settings, folder: str, stage: str, limit: int | None) -> Json:
    repo, inner, file = entry.text("hf_hub_url"), entry.text("folder"), entry.text("cloud_file_name", "file_name")
    setting = entry.path("hf_hub_url", "cloud_file_name", "file_name", "ms_hub_url", "om_hub_url", "script_url")
    if repo:
        uri = f"hf://datasets/{repo}/{inner}" if inner else f"hf://{repo}"
    elif file:
        uri = input_uri(draft, setting, file if "://" in file else posixpath.join(folder, file))
    else:
        draft.note(Kind.REFUSED, setting, "rows are read from Hugging Face's Hub or from files. Set one of those")
        entry.skip_rest()
        return {"uri": ""}
    source = dataset.source_at(draft, setting, uri, subset=entry.text("subset"), split=entry.text("split"))
    if sample := entry.integer("num_samples", minimum=1):
        draft.note(Kind.DIFFERS, entry.path("num_samples"), dataset.NO_RANDOM_DRAW)
    if rows := min(filter(None, (sample, limit)), default=None):
        dataset.keep_first(draft, "max_samples" if rows == limit else entry.path("num_samples"), source, rows)
    return source | _row_format(draft, entry, stage)


def _row_format(draft: Draft, entry: Settings, stage: str) -> Json:
    columns = entry.section("columns") if entry.has("columns") else Settings(_DEFAULT_COLUMNS)
    for name in ("images", "videos", "audios"):
        if columns.take(name):
            draft.note(Kind.REFUSED, columns.path(name), NOT_TEXT)
    prompt, query, response = columns.text("prompt"), columns.text("query"), columns.text("response")
    if stage == "pt":
        return dataset.row_format("text", text=prompt)
    shared = {name: columns.text(name) for name in ("system", "tools")}
    is_chat = entry.word("formatting") in ("sharegpt", "openai")
    if is_chat:
        _check_tags(draft, entry.section("tags"))
    elif query:
        text = "a blank line joins instruction and input here, not one line break"
        draft.note(Kind.DIFFERS, "dataset", text + "; a system or history column is used even if it is not listed")
    history = columns.text("history")
    if history not in (None, "history"):
        draft.note(Kind.MISSING, columns.path("history"), "earlier turns are read from a column named history alone")

    if bool(entry.flag("ranking")) != (stage == "dpo") and stage in ("sft", "dpo", "kto"):
        draft.note(Kind.REFUSED, entry.path("ranking"), "it must be true for dpo, and for dpo alone")
    if stage == "kto":
        shared["label"] = columns.text("kto_tag")
    if stage == "dpo":
        shared |= {name: columns.text(name) for name in ("chosen", "rejected")}
        if is_chat:
            return dataset.row_format("preference", prompt=columns.text("messages"), **shared)
        asked = {"instruction": prompt, "input": query} if query or history else {"prompt": prompt}
        return dataset.row_format("preference", **asked, **shared)
    if is_chat:
        return dataset.row_format("chat", messages=columns.text("messages"), **shared)
    if query or history:
        return dataset.row_format("alpaca", instruction=prompt, input=query, output=response, **shared)
    return dataset.row_format("promptCompletion", prompt=prompt, completion=response, **shared)


def _check_tags(draft: Draft, tags: Settings) -> None:
    for name, known in _TAGS.items():
        if (tag := tags.text(name)) and tag.lower() not in known:
            text = f"it is {quoted(tag)}, but only {', '.join(known)} are read as that here. Rename it in the rows"
            draft.note(Kind.REFUSED, tags.path(name), text)
