"""spec.dataset, from TRL's arguments."""

from finetune_api.base import Json
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.locations import hub_or_path_uri
from finetune_cli.importing.sections import dataset
from finetune_cli.importing.settings import Settings, quoted
from finetune_cli.importing.tools.alignment_handbook import put_mixture


def convert_data(draft: Draft, settings: Settings, method: str) -> None:
    if settings.has("dataset_mixture") or settings.has("dataset_mixer"):
        put_mixture(draft, settings)
    else:
        _put_rows(draft, settings, method)

    # TRL puts a chat template on messages alone.
    draft.put("dataset.template", "plain")
    if method not in ("grpo", "distill"):
        _put_max_length(draft, settings)
    if method == "sft":
        _put_loss_on(draft, settings)
        _put_packing(draft, settings)


def _put_rows(draft: Draft, settings: Settings, method: str) -> None:
    evaluates = settings.word("eval_strategy", "evaluation_strategy") not in (None, "no")
    setting = "datasets" if settings.has("datasets") else "dataset_name"
    sources = _mixture(draft, settings) if settings.has("datasets") else _named_source(draft, settings)
    if method == "sft" and (column := settings.text("dataset_text_field")) not in (None, "text", "messages"):
        sources = [source | dataset.row_format("text", text=column) for source in sources]
    dataset.put_sources(draft, setting, sources)
    if settings.has("datasets"):
        dataset.put_held_out(draft, settings, "test_split_size")
    elif evaluates:
        draft.put("dataset.eval.split", settings.text("dataset_test_split") or "test", "dataset_test_split")


def _named_source(draft: Draft, settings: Settings) -> list[Json]:
    name, subset = settings.text("dataset_name"), settings.text("dataset_config", "dataset_config_name")
    split = settings.text("dataset_train_split")
    if not name:
        return []
    return [
        dataset.source_at(
            draft, "dataset_name", hub_or_path_uri(draft, "dataset_name", name), subset=subset, split=split
        )
    ]


def _mixture(draft: Draft, settings: Settings) -> list[Json]:
    if settings.take("dataset_name"):
        draft.note(Kind.LEFT_OUT, "dataset_name", "datasets overrides it, there as here")
    sources = []
    for entry in settings.sections("datasets"):
        sources += dataset.load_dataset_sources(draft, entry)
        if entry.take("fraction") is not None:
            text = "a share of the mixture depends on the row counts, so all rows are used. Set each source's weight"
            draft.note(Kind.MISSING, entry.path("fraction"), text)
        rows = dataset.format_of_kept_columns(draft, entry)
        sources[-1:] = [each | rows for each in sources[-1:]]
    return sources


def _put_max_length(draft: Draft, settings: Settings) -> None:
    names = ("max_length", "max_seq_length")
    unlimited = [name for name in names if settings.is_null(name)]
    if not unlimited or any(map(settings.has, names)):
        dataset.put_max_length(draft, settings, *names, default=1024)
    if (mode := settings.word("truncation_mode")) not in (None, "keep_start"):
        draft.note(Kind.MISSING, "truncation_mode", f"it is {quoted(mode)}, but a long row keeps its start here")


def _put_loss_on(draft: Draft, settings: Settings) -> None:
    completion, assistant = settings.flag("completion_only_loss"), settings.flag("assistant_only_loss")
    draft.put("dataset.lossOn", "completions" if completion or assistant else "all")
    if completion is None and not assistant and draft.get("dataset.format") is None:
        text = (
            "unset, TRL learns all of a chat or a text, hence lossOn: all. "
            "If the rows are prompts and completions, it learns the completions: set dataset.lossOn to completions"
        )
        draft.note(Kind.CHECK, "completion_only_loss", text)


def _put_packing(draft: Draft, settings: Settings) -> None:
    strategy = settings.word("packing_strategy") or "bfd"
    if settings.flag("packing"):
        draft.put("dataset.packing", "wrapped" if strategy == "wrapped" else "whole")
        if strategy not in ("bfd", "ffd", "wrapped"):
            draft.note(Kind.DIFFERS, "packing_strategy", "what a row has beyond maxLength is cut off, not packed")
