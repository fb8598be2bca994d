"""Whether a finished run's model/, adapter/ and exports are still as they were delivered."""

import json
from collections.abc import Iterator

from finetune_api.spec import JobSpec
from finetune_trainer.run.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, RunFolder, StoredRun
from finetune_trainer.run.records import Delivered, RunRecord

_DELIVERED = "state/delivered.json"
WEIGHTS_INDEX = "model.safetensors.index.json"
_NEEDED_TO_LOAD = (".safetensors", ".gguf", ".json", ".jinja", ".model", ".py")


def note_delivery(folder: RunFolder, name: str) -> None:
    """Comes after the folder `name` is in place, and before result.json names it."""
    delivered = folder.read(_DELIVERED, Delivered) or Delivered()
    delivered.folders[name] = _sizes(folder, name)
    if name == folder.delivery:
        delivered.owner = folder.job.holder.owner
    folder.write(_DELIVERED, delivered)


def is_noted(folder: StoredRun, name: str) -> bool:
    return name in (folder.read(_DELIVERED, Delivered) or Delivered()).folders


def weight_bytes(folder: StoredRun, name: str) -> int:
    return sum(size for file, size in _sizes(folder, name).items() if file.endswith((".safetensors", ".gguf")))


def damage_to(folder: StoredRun, name: str) -> str | None:
    """The first fault, such as "model/config.json is gone". A user's edit of a config or of the card is none."""
    if not (found := _sizes(folder, name)):
        return f"{name}/ is gone"
    noted = (folder.read(_DELIVERED, Delivered) or Delivered()).folders.get(name, {})
    for file in noted or _least_files(folder, name, found):
        if not file.endswith(_NEEDED_TO_LOAD) or (file in noted and found.get(file) == noted[file]):
            continue
        if file not in found:
            return f"{name}/{file} is gone"
        if file in noted and file.endswith((".safetensors", ".gguf", ".model")):
            return f"{name}/{file} has {found[file]:,} bytes, where {noted[file]:,} were written"
        if not found[file] or (file.endswith(".json") and not _is_json(folder.store.read(f"{name}/{file}"))):
            return f"{name}/{file} is cut short"
    return None


def whole_model_bytes(spec: JobSpec, record: RunRecord) -> int:
    return record.facts.parameters * (4 if spec.expected_precision == "fp32" else 2)


def _sizes(folder: StoredRun, name: str) -> dict[str, int]:
    return {file: info.size for file, info in sorted(folder.store.files(name).items())}


def _least_files(folder: StoredRun, name: str, found: dict[str, int]) -> Iterator[str]:
    """For a run of an earlier release, which noted nothing."""
    yield "tokenizer_config.json"
    if name == "adapter":
        yield from (ADAPTER_CONFIG, ADAPTER_WEIGHTS)
    elif WEIGHTS_INDEX in found:
        yield from ("config.json", WEIGHTS_INDEX)  # so the index is known to be whole when it is read
        yield from sorted(set(json.loads(folder.store.read(f"{name}/{WEIGHTS_INDEX}") or b"")["weight_map"].values()))
    else:
        yield from ("config.json", "model.safetensors")


def _is_json(data: bytes | None) -> bool:
    try:
        json.loads(data or b"")
    except ValueError:
        return False
    return True
