"""What alignment-handbook adds to TRL's arguments: a mixture of data sets, and a chat template as text."""

from finetune_api.base import Json
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.locations import hub_or_path_uri
from finetune_cli.importing.sections import dataset
from finetune_cli.importing.settings import Settings, quoted


def put_chat_template(draft: Draft, settings: Settings) -> None:
    template = settings.text("chat_template")
    if template and "{" not in template:
        text = f"{quoted(template)} is no Jinja template. Set tokenizer.chatTemplateFrom to a model that has it"
        draft.note(Kind.MISSING, "chat_template", text)
    else:
        draft.put("tokenizer.chatTemplate", template, "chat_template")


def put_mixture(draft: Draft, settings: Settings) -> None:
    if settings.take("dataset_name"):
        draft.note(Kind.LEFT_OUT, "dataset_name", "the mixture overrides it, there as here")
    if not settings.has("dataset_mixture"):
        _put_mixer(draft, settings)
        return
    mixture = settings.section("dataset_mixture")
    sources = [source for entry in mixture.sections("datasets") if (source := _source(draft, entry))]
    dataset.put_sources(draft, "dataset_mixture", sources)
    dataset.put_held_out(draft, mixture, "test_split_size")
    if mixture.take("seed") is not None:
        draft.note(Kind.LEFT_OUT, mixture.path("seed"), "training.seed shuffles the rows, and picks those held out")


def _source(draft: Draft, entry: Settings) -> Json | None:
    name, subset, split = entry.text("id"), entry.text("config"), entry.text("split")
    rows, weight = dataset.format_of_kept_columns(draft, entry), entry.number("weight")
    if not name:
        draft.note(Kind.REFUSED, entry.path("id"), "it is not set. Name the data set")
    if not name or weight == 0:
        return None
    uri = hub_or_path_uri(draft, entry.path("id"), name)
    source = dataset.source_at(
        draft, entry.path("id"), uri, subset=None if subset == "default" else subset, split=split
    )
    return source | rows | _share(draft, entry.path("weight"), weight)


def _put_mixer(draft: Draft, settings: Settings) -> None:
    """The older form: each data set's share by its name, and the splits that all of them have."""
    shares, splits = settings.section("dataset_mixer"), settings.texts("dataset_splits") or ["train", "test"]
    subsets = settings.texts("dataset_configs")
    sources: dict[str, list[Json]] = {"train": [], "test": []}
    for index, name in enumerate(settings.mapping("dataset_mixer")):
        uri, weight = hub_or_path_uri(draft, shares.path(name), name), shares.number(name)
        subset = subsets[index] if index < len(subsets) else None
        for split in splits:
            source = dataset.source_at(draft, shares.path(name), uri, subset=subset, split=split)
            if "train" not in split:
                sources["test"].append(source | {"split": split})
            elif weight != 0:
                sources["train"].append(source | _share(draft, shares.path(name), weight))
    dataset.put_sources(draft, "dataset_mixer", sources["train"])
    dataset.put_eval_source(draft, "dataset_splits", sources["test"])


def _share(draft: Draft, setting: str, weight: float | None) -> Json:
    if weight in (None, 1):
        return {}
    draft.note(Kind.DIFFERS, setting, "each epoch takes another such share of the rows, where the handbook keeps one")
    return {"weight": weight}
