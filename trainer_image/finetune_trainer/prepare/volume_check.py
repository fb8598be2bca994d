"""Tries, on a volume, each operation that a job will need of it.

A mounted bucket or an SMB share takes a new file, and yet lacks some of them, which would show only after training.
"""

import errno
import fcntl
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from finetune_api.reasons import JobError, Reason
from finetune_trainer.runtime.files import reading, writing

_Steps = dict[str, tuple[Callable[[Path], None], str]]  # by what it does: the operation, and the cure if it fails
_USE_THE_BUCKET = (
    "If it is a mounted bucket, name the bucket itself, as gs://, s3:// or az://. If not, use another volume."
)


def check_output_volume(run_folder: Path, uri: str, *, has_alias: bool) -> None:
    """Raises OutputNotWritable unless a run can be kept in `run_folder`, which lies in the output `uri`."""
    steps: _Steps = {
        "append to a file": (_append, _USE_THE_BUCKET),
        "rename a file": (_replace_file, _USE_THE_BUCKET),
        "rename a folder": (_rename_folder, _USE_THE_BUCKET),
    }
    if has_alias:
        cure = "Remove output.alias, mount an SMB share with the option mfsymlinks, or use another volume or a bucket."
        steps["make a symbolic link, as output.alias needs"] = (_replace_link, cure)
    try:
        _try_each(steps, run_folder, "output.uri", uri)
    finally:
        with suppress(OSError):  # so that a job which is refused leaves no empty folder
            run_folder.rmdir()


def check_cache_volume(cache: Path, uri: str) -> None:
    """Raises OutputNotWritable unless downloads can be kept in `cache`."""
    cure = "Use another volume, or remove cache."
    _try_each({"rename a file": (_replace_file, cure), "lock a file": (_lock, cure)}, cache, "cache.uri", uri)


def _try_each(steps: _Steps, parent: Path, field: str, uri: str) -> None:
    folder = parent / f".staging-probe-{uuid.uuid4().hex[:8]}"
    try:
        with writing(uri, field):
            (folder / "folder").mkdir(parents=True)
            for name in ("file", "folder/file"):
                (folder / name).write_bytes(b"probe")
        for action, (step, cure) in steps.items():
            try:
                with reading(uri, field):
                    step(folder)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                # Its own words would mislead: gcsfuse refuses a folder's rename as "Too many open files".
                code = errno.errorcode.get(error.errno or 0, "an error")
                message = f"{field}: {uri} is on a volume that cannot {action} ({code}). {cure}"
                raise JobError(Reason.OUTPUT_NOT_WRITABLE, message) from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _append(folder: Path) -> None:
    with (folder / "file").open("ab") as file:
        file.write(b"more")


def _replace_file(folder: Path) -> None:
    (folder / "newer").write_bytes(b"probe")
    (folder / "newer").replace(folder / "file")


def _rename_folder(folder: Path) -> None:
    (folder / "folder").rename(folder / "renamed")


def _replace_link(folder: Path) -> None:
    (folder / "draft").symlink_to("renamed")
    (folder / "draft").replace(folder / "link")
    (folder / "link").readlink()


def _lock(folder: Path) -> None:
    with (folder / "file").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
