"""spec.dataset and the chat template, from axolotl's data sets and their prompt strategies."""

from finetune_api.base import Json
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.locations import find
from finetune_cli.importing.sections import dataset, tokenizer
from finetune_cli.importing.settings import Settings, quoted

# The column with the prompt, by the strategy for pairs. None: the prompt is the start of the chosen conversation.
_RATED_PROMPTS = {"argilla": "instruction", "intel": "question", "prompt_pairs": "prompt", "ultra": "prompt"}
_PAIR_PROMPTS = {"intel": "question", "icr": "input", "prompt_pairs": "prompt", "ultra": "prompt", "argilla_chat": None}


def convert_data(draft: Draft, settings: Settings) -> None:
    if settings.take("pretraining_dataset"):
        text = "this release streams no corpus. List a slice of it under datasets, with type: completion"
        draft.note(Kind.REFUSED, "pretraining_dataset", text)
    _put_chat_template(draft, settings)
    draft.put("dataset.templateArgs", settings.mapping("chat_template_kwargs") or None, "chat_template_kwargs")
    dataset.put_sources(draft, "datasets", _sources(draft, settings, "datasets"))
    dataset.put_eval_source(draft, "test_datasets", _sources(draft, settings, "test_datasets"))
    dataset.put_held_out(draft, settings, "val_set_size")

    dataset.put_max_length(draft, settings, "sequence_len", default=512)
    if settings.word("excess_length_strategy") != "truncate":
        text = "a longer row is cut here, where axolotl drops it. With no dataset.maxLength, it is learned whole"
        draft.note(Kind.DIFFERS, "sequence_len", text)
    if draft.get("method") == "sft":
        draft.put("dataset.lossOn", "all" if settings.flag("train_on_inputs") else None)
        draft.put("dataset.packing", "whole" if settings.flag("sample_packing") else None)
    for name in ("train_on_inputs", "sample_packing"):
        if draft.get("method") != "sft" and settings.flag(name):
            draft.note(Kind.LEFT_OUT, name, "it applies to sft alone")


def _put_chat_template(draft: Draft, settings: Settings) -> None:
    name, jinja = settings.word("chat_template"), settings.text("chat_template_jinja")
    setting, before = settings.path("chat_template"), draft.get("tokenizer.chatTemplate")
    if jinja and name in (None, "jinja"):
        path = None if "{" in jinja else find(draft.folder, jinja)
        if path is None and "{" not in jinja:
            text = f"{quoted(jinja)} was not found. Import from where axolotl was run"
            draft.note(Kind.REFUSED, settings.path("chat_template_jinja"), text)
        draft.put("tokenizer.chatTemplate", tokenizer.read_template(path) if path else jinja)
    elif name and name.startswith("tokenizer_default_fallback_"):
        draft.note(Kind.CHECK, setting, "if the tokenizer has no chat template, set tokenizer.chatTemplateFrom")
    elif name and name != "tokenizer_default":
        tokenizer.put_chat_format(draft, setting, name, trims=name == "llama3")
    if before not in (None, draft.get("tokenizer.chatTemplate")):
        draft.note(Kind.MISSING, setting, "a job has one chat template, so this one holds for every data set")


def _sources(draft: Draft, settings: Settings, name: str) -> list[Json]:
    sources = []
    for entry in settings.sections(name):
        places, rows = dataset.load_dataset_sources(draft, entry), _row_format(draft, entry)
        if rows is None:
            entry.skip_rest()
        sources += [place | (rows or {}) for place in places]
    return sources


def _row_format(draft: Draft, entry: Settings) -> Json | None:
    method, setting = draft.get("method"), entry.path("type")
    if isinstance(entry.peek("type"), dict):
        return _own_format(draft, entry.section("type"), setting)
    kind = entry.text("type") or ""
    if method == "sft" and (rows := _sft_format(draft, entry, kind)):
        return rows
    if method == "dpo" and (rows := _pair_format(draft, entry, kind)):
        return rows
    if method == "kto" and (rows := _rated_format(draft, entry, kind)):
        return rows
    if method == "grpo" and not kind:
        return dataset.row_format("prompt")
    if method in ("sft", "dpo", "kto", "grpo"):
        unknown = f"{quoted(kind)} is no strategy for {method} that import knows, and its Python code does not run here"
        what = unknown if kind else "unset, it means tokenized rows"
        draft.note(Kind.REFUSED, setting, f"{what}. Save the rows as messages, or as prompts and completions")
    return None


def _sft_format(draft: Draft, entry: Settings, kind: str) -> Json | None:
    if kind in ("chat_template", "sharegpt"):
        _check_messages(draft, entry)
        messages = entry.text("field_messages") or ("conversations" if kind == "sharegpt" else None)
        return dataset.row_format("chat", messages=messages, tools=entry.text("field_tools"))
    if kind == "completion":
        text = "a text beyond maxLength is cut here, not split into rows; with no dataset.maxLength, all of it is kept"
        draft.note(Kind.DIFFERS, entry.path("type"), text)
        return dataset.row_format("text", text=entry.text("field"))
    if kind.partition(":")[0] != "alpaca":
        return None
    draft.put("dataset.template", "plain")
    if kind not in ("alpaca", "alpaca:instruct"):
        text = f"the wording of {quoted(kind)} is not here, so the rows get the Alpaca prompt"
        draft.note(Kind.MISSING, entry.path("type"), text)
    return dataset.row_format("alpaca")


def _pair_format(draft: Draft, entry: Settings, kind: str) -> Json | None:
    family, _, strategy = kind.partition(".")
    answers = {"chosen": entry.text("field_chosen"), "rejected": entry.text("field_rejected")}
    if family == "chat_template" and strategy in ("", "default", "argilla_chat"):
        _check_messages(draft, entry)
        draft.put("dataset.template", "chat")
        messages = entry.text("field_messages") or "messages"
        return dataset.row_format("preference", prompt=None if strategy == "argilla_chat" else messages, **answers)
    if family in ("chatml", "llama3") and strategy in _PAIR_PROMPTS:
        tokenizer.put_chat_format(draft, entry.path("type"), family)
        draft.put("dataset.template", "chat")
        return dataset.row_format("preference", prompt=_PAIR_PROMPTS[strategy], **answers)
    if family in ("", "passthrough"):
        draft.put("dataset.template", "plain")
        return dataset.row_format("preference", **answers)
    return None


def _rated_format(draft: Draft, entry: Settings, kind: str) -> Json | None:
    family, _, strategy = kind.partition(".")
    if not kind:
        draft.put("dataset.template", "plain")
        return dataset.row_format("promptCompletion")
    if family not in ("chatml", "llama3") or strategy not in (*_RATED_PROMPTS, "argilla_chat"):
        return None
    tokenizer.put_chat_format(draft, entry.path("type"), family)
    draft.put("dataset.template", "chat")
    if strategy == "argilla_chat":
        return dataset.row_format("chat", messages="completion")
    return dataset.row_format("promptCompletion", prompt=_RATED_PROMPTS[strategy])


def _own_format(draft: Draft, own: Settings, setting: str) -> Json:
    """A strategy written in the config: column names, and format strings around them."""
    draft.put("dataset.template", "plain")
    if (method := draft.get("method")) in ("dpo", "kto"):
        parts = ("prompt", "chosen", "rejected") if method == "dpo" else ("prompt", "completion", "label")
        is_bare = {own.text(f"{part}_format") in (None, f"{{{part}}}") for part in parts} == {True}
        columns = {part: own.text(f"field_{part}") for part in parts}
        rows = dataset.row_format("preference" if method == "dpo" else "promptCompletion", **columns)
    else:
        is_bare = {own.text("format"), own.text("no_input_format") or "{instruction}"} == {"{instruction}"}
        prompt, completion = own.text("field_instruction") or "instruction", own.text("field_output") or "output"
        if not is_bare and (context := own.text("field_input")):
            rows = dataset.row_format("alpaca", instruction=prompt, input=context, output=completion)
        else:
            rows = dataset.row_format("promptCompletion", prompt=prompt, completion=completion)
        draft.put("dataset.systemPrompt", own.text("system_prompt"))
    if system := own.text("field_system"):
        rows["columns"] = rows.get("columns", {}) | {"system": system}
    if not is_bare:
        text = "the text that the formats put around the columns is not added here. Compare with `finetune data`"
        draft.note(Kind.MISSING, setting, text)
    return rows


def _check_messages(draft: Draft, entry: Settings) -> None:
    _put_chat_template(draft, entry)
    keys = entry.section("message_property_mappings")
    for part, known in (("role", ("role", "from")), ("content", ("content", "value"))):
        for holder, name in ((keys, part), (entry, f"message_field_{part}")):
            if (key := holder.text(name)) not in (None, *known):
                text = f"it is {quoted(key)}, but a message's {part} must be under {' or '.join(known)}. Rename it"
                draft.note(Kind.REFUSED, holder.path(name), text)
    roles = entry.section("roles")
    for role, speakers in dataset.SPEAKERS.items():
        if others := sorted(set(map(str.lower, roles.texts(role))) - set(speakers)):
            draft.note(Kind.REFUSED, roles.path(role), f"{quoted(others[0])} is no name for {role} here. Rename it")
    if not set(entry.texts("roles_to_train")) <= set(dataset.SPEAKERS["assistant"]):
        draft.note(Kind.MISSING, entry.path("roles_to_train"), "only the assistant's turns are learned, or lossOn: all")
    for name in ("train_on_eos", "train_on_eot"):
        if entry.word(name) not in (None, "turn"):
            draft.note(Kind.DIFFERS, entry.path(name), "the end of each assistant turn is learned, and no other")
    names = ("field_thinking", "template_thinking_key")
    if len({entry.text(name) or "reasoning_content" for name in names}) > 1:
        draft.note(Kind.MISSING, entry.path(*names), "a message's keys reach the chat template under their own names")
