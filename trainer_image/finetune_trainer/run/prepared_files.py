"""Whether prepared/ is still as prepare wrote it."""

from pathlib import Path

from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import FileRecord, RunRecord
from finetune_trainer.runtime.files import checksum, files_in


def describe_files(folder: Path) -> dict[str, FileRecord]:
    return {name: FileRecord.of(folder / name) for name in files_in(folder)}


def damage_to_prepared(folder: RunFolder, record: RunRecord, *, read_whole: bool = False) -> str | None:
    """The first fault, such as "prepared/train.arrow is gone". A bucket keeps checksums of its own."""
    if not (found := folder.store.files("prepared")):
        return "prepared/ is gone"
    noted = record.prepared_files or {}
    least = ["train.arrow", "tokenizer/tokenizer_config.json", *["eval.arrow"] * bool(record.facts.eval_rows)]
    for name in noted or least:
        if name not in found:
            return f"prepared/{name} is gone"
        if not found[name].size and name not in noted:
            return f"prepared/{name} is empty"
        if (file := noted.get(name)) and (
            found[name].size != file.size
            or (read_whole and folder.is_shared and checksum(folder.prepared / name) != file.checksum)
        ):
            return f"prepared/{name} has changed"
    return None


def check_prepared(folder: RunFolder, record: RunRecord, *, read_whole: bool = False) -> None:
    if damage := damage_to_prepared(folder, record, read_whole=read_whole):
        raise folder.damaged(damage)
