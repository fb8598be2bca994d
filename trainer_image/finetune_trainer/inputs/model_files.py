"""A model's files, wherever they are kept."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import xxhash
from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_url

from finetune_api.identity import digest
from finetune_api.protocol.job_file import JobFile, Workspace
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.uris import parse_uri
from finetune_trainer.run.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from finetune_trainer.run.records import ModelRecord
from finetune_trainer.stores.https import PROCESSOR_FILES
from finetune_trainer.stores.hub import download_from_hub, hub_errors
from finetune_trainer.stores.locations import describe_absence, download_folder, hub_cache, local_path, open_store
from finetune_trainer.stores.transfers import PARALLEL_FILES, download_files

# In the order of transformers' preference. Repositories often hold the same weights in several formats.
_WEIGHTS = (r"model[^/]*\.safetensors", r"pytorch_model[^/]*\.bin")
_SMALL_FILES = r"([^/]+\.(json|txt|model|jinja|py|tiktoken)|tokenizer\.model[^/]*|additional_chat_templates/[^/]+)"
_NOTICES = r"(?i)(licen[cs]e|notice|copying|use_policy)([._-][^/]*)?"
_SAMPLED_BYTES = 2**20


def resolve_model(workspace: Workspace, field: str, uri: str, revision: str, *, weights: bool = True) -> ModelRecord:
    """Pins the model, and checks that its weights may be read without fetching them."""
    uri = workspace.results.get(uri, uri)
    return _resolve(workspace, field, uri, revision, lambda names: _needed(field, uri, names, weights))


def resolve_adapter(job: JobFile) -> ModelRecord | None:
    """Pins the adapter that lora.from names."""
    adapter, field = job.spec.first_adapter, "lora.from.uri"
    if adapter is None:
        return None
    uri = adapter.uri
    if result := job.results.get(uri):  # it names model/ once the adapter beside that is merged
        uri = f"{result.rpartition('/')[0]}/adapter"

    def needed(names: list[str]) -> list[str]:
        for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
            if name not in names:
                message = f"{field}: {uri} has no {name}. Name a LoRA adapter; a whole model goes in model.uri."
                raise JobError(Reason.INVALID_MODEL, message)
        return [*sorted(name for name in names if re.fullmatch(_SMALL_FILES, name)), ADAPTER_WEIGHTS]

    try:
        return _resolve(job, field, uri, adapter.revision, needed)
    except JobError as error:
        if not result or error.reason != Reason.MODEL_NOT_FOUND:
            raise
        message = f"{field}: {adapter.uri} left no adapter at {uri}. If it tuned every weight, name it in model.uri."
        raise JobError(Reason.MODEL_NOT_FOUND, message) from error


def _resolve(
    workspace: Workspace, field: str, uri: str, revision: str, needed: Callable[[list[str]], list[str]]
) -> ModelRecord:
    if parse_uri(uri).scheme == "hf":
        return _resolve_on_the_hub(field, uri, revision, needed)
    if parse_uri(uri).is_mounted:
        folder = _existing_folder(workspace, field, uri)
        paths = (*folder.glob("*"), *folder.glob("*/*.jinja"))
        names = [str(path.relative_to(folder)) for path in paths if not path.is_dir()]
        files = {name: (folder / name).stat().st_size for name in needed(names)}
        return ModelRecord(uri=uri, fingerprint=_fingerprint(folder, files), files=files)

    found = open_store(workspace, field, uri).files("")
    if not found:
        raise JobError(Reason.MODEL_NOT_FOUND, f"{field}: {uri} is no folder.{describe_absence(workspace, field, uri)}")
    files = {name: found[name].size for name in needed(list(found))}
    # Stored runs have fingerprints of a web server's files that were made without these.
    skipped = PROCESSOR_FILES.split() if parse_uri(uri).scheme == "https" else []
    fingerprint = digest([(name, size, found[name].version) for name, size in files.items() if name not in skipped])
    return ModelRecord(uri=uri, fingerprint=fingerprint, files=files)


def fetch_model(workspace: Workspace, field: str, model: ModelRecord, names: list[str] | None = None) -> Path:
    """The folder that holds the model's files, or those in `names`. What is at hand is not asked for again."""
    uri = parse_uri(model.uri)
    sizes = model.files if names is None else {name: model.files[name] for name in names}
    if uri.is_mounted:
        return _existing_folder(workspace, field, model.uri)
    if uri.scheme == "hf":
        with hub_errors(field, model.uri, model.fingerprint, Reason.MODEL_NOT_FOUND):
            return download_from_hub("model", uri.container, model.fingerprint, sizes, hub_cache(workspace))

    folder = download_folder(workspace, model.uri, model.fingerprint)
    lacks_weights = any(is_weights(name) and not (folder / name).exists() for name in sizes)
    if lacks_weights and resolve_model(workspace, field, model.uri, "main").fingerprint != model.fingerprint:
        raise changed_since_the_run_began(model, field)
    download_files(open_store(workspace, field, model.uri), sizes, folder, "fetching model")
    return folder


def fetch_notices(workspace: Workspace, model: ModelRecord) -> list[Path]:
    """The licence and its like. They are no part of the record, since an edit of one makes no other model."""

    def notices(names: list[str]) -> list[str]:
        return sorted(name for name in names if re.fullmatch(_NOTICES, name))

    found = _resolve(workspace, "model.uri", model.uri, model.fingerprint, notices)
    folder = fetch_model(workspace, "model.uri", found) if found.files else Path()
    return [folder / name for name in found.files]


def changed_since_the_run_began(model: ModelRecord, field: str = "model.uri") -> JobError:
    return JobError(
        Reason.INVALID_MODEL,
        f"{field}: the files of {model.uri} have changed since this run began. Put them back, or change trigger to "
        "train from the start.",
    )


def small_files(model: ModelRecord) -> list[str]:
    return [name for name in model.files if not is_weights(name)]


def download_bytes(model: ModelRecord) -> int:
    return 0 if parse_uri(model.uri).is_mounted else max(1, sum(model.files.values()))


def is_weights(name: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in _WEIGHTS)


def _resolve_on_the_hub(field: str, uri: str, revision: str, needed: Callable[[list[str]], list[str]]) -> ModelRecord:
    repository = parse_uri(uri).container
    with hub_errors(field, uri, revision, Reason.MODEL_NOT_FOUND), ThreadPoolExecutor(PARALLEL_FILES) as pool:
        info = HfApi().model_info(repository, revision=revision, timeout=60)
        names = needed([each.rfilename for each in info.siblings or []])

        def size_of(name: str) -> int:
            url = hf_hub_url(repository, name, revision=info.sha)
            return (get_hf_file_metadata(url, retry_on_errors=True).size or 0) if is_weights(name) else 0

        return ModelRecord(
            uri=uri, fingerprint=str(info.sha), files=dict(zip(names, pool.map(size_of, names), strict=True))
        )


def _existing_folder(workspace: Workspace, field: str, uri: str) -> Path:
    folder = local_path(workspace, uri)
    if not folder.is_dir():
        hint = " Name the folder that holds it." if folder.exists() else describe_absence(workspace, field, uri)
        raise JobError(Reason.MODEL_NOT_FOUND, f"{field}: {uri} is no folder.{hint}")
    return folder


def _needed(field: str, uri: str, names: list[str], weights: bool) -> list[str]:
    small = sorted(name for name in names if re.fullmatch(_SMALL_FILES, name))
    if not weights and small:
        return small
    if ADAPTER_CONFIG in names and "config.json" not in names:
        raise JobError(
            Reason.INVALID_MODEL,
            f"{field}: {uri} is an adapter, not a whole model. Set output.merge on the job that made it, and name the "
            "model/ folder beside it. To train the adapter further, name it in lora.from.",
        )
    if "config.json" not in names:
        message = f"{field}: {uri} has no config.json, so it is no model that transformers can load."
        raise JobError(Reason.INVALID_MODEL, message)
    for pattern in _WEIGHTS:
        if found := sorted(name for name in names if re.fullmatch(pattern, name)):
            return small + found
    raise JobError(
        Reason.INVALID_MODEL,
        f"{field}: {uri} has no model.safetensors and no pytorch_model.bin. Name a model in transformers' format.",
    )


def _fingerprint(folder: Path, sizes: dict[str, int]) -> str:
    """Of each file's two ends, since reading a large model whole would take many minutes."""
    summary = xxhash.xxh3_64()
    for name, size in sizes.items():
        with (folder / name).open("rb") as file:
            summary.update(f"{name} {size}".encode() + file.read(_SAMPLED_BYTES))
            file.seek(max(0, size - _SAMPLED_BYTES))
            summary.update(file.read())
    return summary.hexdigest()
