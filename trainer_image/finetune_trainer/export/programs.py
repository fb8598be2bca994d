"""The programs that exports and images need, and their installation from conda-forge.

An image runs this file as a script before it has the rest of the trainer, so it imports nothing of the project.
"""

import asyncio
import os
import tempfile
from datetime import UTC, datetime
from pathlib import Path

LLAMA_CPP_BUILD = 8646  # later builds come without the converter
_PACKAGES = (f"llama.cpp ={LLAMA_CPP_BUILD} cpu*", "oras ==1.2.3")
_NOTHING_NEWER_THAN = datetime(2027, 1, 1, tzinfo=UTC)  # which pins the libraries that those need
_INSTALLED = "installed"


def programs_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("FINETUNE_PROGRAMS") or cache / "finetune-operator" / "programs")


def are_installed() -> bool:
    marker = programs_folder() / _INSTALLED
    return marker.exists() and marker.read_text() == repr(_PACKAGES)


async def _install() -> None:
    import rattler

    with tempfile.TemporaryDirectory() as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            _PACKAGES,
            gateway=rattler.Gateway(cache_dir=Path(downloads)),
            virtual_packages=rattler.VirtualPackage.detect(),
            exclude_newer=_NOTHING_NEWER_THAN,
        )
        await rattler.install(records, programs_folder(), cache_dir=Path(downloads), show_progress=False)
    (programs_folder() / _INSTALLED).write_text(repr(_PACKAGES))


if __name__ == "__main__":
    if not are_installed():
        asyncio.run(_install())
    print(programs_folder() / "bin")
