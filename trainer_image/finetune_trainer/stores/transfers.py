"""Moves many files at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from filelock import FileLock

from finetune_trainer.runtime import activity
from finetune_trainer.stores.base import Store, join

PARALLEL_FILES = 8


def download_files(store: Store, sizes: dict[str, int], folder: Path, action: str, source: str = "") -> None:
    """Downloads those that `folder` lacks. Any number of processes and pods may fill one folder at once."""

    def download(name: str) -> None:
        target = folder / name if name else folder
        if ".." in Path(name).parts or name.startswith("/"):  # a bucket allows such a key
            raise ValueError(f"{name!r} would lie outside the folder that it is downloaded to")
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock"), mode=0o664):
            if not target.exists():
                partial_file = target.with_name(f".{target.name}.partial")
                store.download(join(source, name), partial_file, partial(meter.update, name))
                partial_file.rename(target)
        meter.update(name, sizes[name])

    missing = [name for name in sizes if not (folder / name).exists()]
    with activity.metered(action, sum(sizes[name] for name in missing)) as meter:
        in_parallel(download, missing)


def upload_files(
    folder: Path,
    names: list[str],
    store: Store,
    target: str,
    action: str,
    before_each: Callable[[], None] | None = None,
) -> None:
    def upload(name: str) -> None:
        if before_each:
            before_each()
        store.upload(folder / name, join(target, name), partial(meter.update, name))
        meter.update(name, sizes[name])

    sizes = {name: (folder / name).stat().st_size for name in names}
    with activity.metered(action, sum(sizes.values())) as meter:
        in_parallel(upload, names)


def in_parallel(work: Callable[[str], object], names: Iterable[str]) -> None:
    """After a failure, the work that has not begun is cancelled."""
    with ThreadPoolExecutor(PARALLEL_FILES) as pool:
        list(pool.map(work, names))
