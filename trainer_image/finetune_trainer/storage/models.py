"""A model's files, on the Hub or in a folder."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import xxhash
from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_download, hf_hub_url

from finetune_api.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.uris import parse_uri
from finetune_trainer.storage.hub import hub_errors
from finetune_trainer.storage.locations import describe_absence, local_path
from finetune_trainer.storage.records import ModelRecord

# In the order of transformers' preference. Repositories often hold the same weights in several formats.
_WEIGHTS = (r"model[^/]*\.safetensors", r"pytorch_model[^/]*\.bin")
_SMALL_FILES = r"([^/]+\.(json|txt|model|jinja|py|tiktoken)|tokenizer\.model[^/]*|additional_chat_templates/[^/]+)"
_SAMPLED_BYTES = 2**20


def resolve_model(job: JobFile, field: str, uri: str, revision: str, *, weights: bool = True) -> ModelRecord:
    """Pins the model, and checks that its weights may be read without fetching them."""
    if parse_uri(uri).scheme != "hf":
        folder = _existing_folder(job, field, uri)
        names = [str(path.relative_to(folder)) for path in (*folder.glob("*"), *folder.glob("*/*.jinja"))]
        files = _needed(field, uri, names, weights)
        return ModelRecord(uri=uri, fingerprint=_fingerprint(folder, files), files=files)

    repository = parse_uri(uri).container
    with hub_errors(field, uri, revision, Reason.MODEL_NOT_FOUND):
        info = HfApi().model_info(repository, revision=revision, timeout=60)
        files = _needed(field, uri, [each.rfilename for each in info.siblings or []], weights)
        urls = [hf_hub_url(repository, name, revision=info.sha) for name in files if _is_weights(name)]
        with ThreadPoolExecutor(8) as pool:
            size = sum(metadata.size or 0 for metadata in pool.map(get_hf_file_metadata, urls))
    return ModelRecord(uri=uri, fingerprint=str(info.sha), files=files, download_bytes=size)


def fetch_model(job: JobFile, field: str, model: ModelRecord, *, weights: bool = True) -> Path:
    """The folder that holds the model. What is already in the Hub's cache is not asked for again."""
    uri = parse_uri(model.uri)
    if uri.scheme != "hf":
        return _existing_folder(job, field, model.uri)
    names = [name for name in model.files if weights or not _is_weights(name)]
    with hub_errors(field, model.uri, model.fingerprint, Reason.MODEL_NOT_FOUND), ThreadPoolExecutor(8) as pool:
        paths = list(pool.map(lambda name: hf_hub_download(uri.container, name, revision=model.fingerprint), names))
    return Path(paths[0].removesuffix(names[0]))


def _existing_folder(job: JobFile, field: str, uri: str) -> Path:
    folder = local_path(job, uri)
    if not folder.is_dir():
        hint = " Name the folder that holds it." if folder.exists() else describe_absence(folder)
        raise JobError(Reason.MODEL_NOT_FOUND, f"{field}: {uri} is no folder.{hint}")
    return folder


def _needed(field: str, uri: str, names: list[str], weights: bool) -> list[str]:
    small = sorted(name for name in names if re.fullmatch(_SMALL_FILES, name))
    if not weights and small:
        return small
    if "config.json" not in names:
        adapter = " It is an adapter; name its base model." if "adapter_config.json" in names else ""
        raise JobError(
            Reason.INVALID_MODEL,
            f"{field}: {uri} has no config.json, so it is no model that transformers can load.{adapter}",
        )
    for pattern in _WEIGHTS:
        if found := sorted(name for name in names if re.fullmatch(pattern, name)):
            return small + found
    raise JobError(
        Reason.INVALID_MODEL,
        f"{field}: {uri} has no model.safetensors and no pytorch_model.bin. Name a model in transformers' format.",
    )


def _is_weights(name: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in _WEIGHTS)


def _fingerprint(folder: Path, names: list[str]) -> str:
    """Of each file's two ends, since reading a large model whole would take many minutes."""
    digest = xxhash.xxh3_64()
    for name in names:
        size = (folder / name).stat().st_size
        with (folder / name).open("rb") as file:
            digest.update(f"{name} {size}".encode() + file.read(_SAMPLED_BYTES))
            file.seek(max(0, size - _SAMPLED_BYTES))
            digest.update(file.read())
    return digest.hexdigest()
