"""A folder as an OCI image, with its files under /models. The same files give the same bytes."""

import hashlib
import json
import shutil
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_trainer.runtime.files import files_in

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_CONFIG = "application/vnd.oci.image.config.v1+json"
_LAYER = "application/vnd.oci.image.layer.v1.tar"  # weights hardly compress, and unpacking them would slow every pull
_TOOLS = ("sh", "ln", "ls", "sleep", "cp")  # KServe's modelcar runs the first four, and an init container the last
_OWN_LAYER_BYTES = 2**20  # so a tokenizer is sent once for all runs
_ELF_MACHINES = {62: "amd64", 183: "arm64"}


@dataclass(frozen=True)
class Shell:
    """A statically linked BusyBox, which is all of an image besides the model."""

    file: Path
    architecture: str


def find_shell() -> Shell:
    path = shutil.which("busybox")
    header = Path(path).read_bytes()[:4096] if path else b""
    architecture = _ELF_MACHINES.get(int.from_bytes(header[18:20], "little"))
    if not (path and architecture) or b"/ld-" in header:  # a dynamic one names its loader there
        raise JobError(
            Reason.INVALID_SPEC,
            "output.image needs a statically linked busybox for Linux on PATH, as the image's shell. Install Debian's "
            "busybox-static. On a cluster, build the job's image on the cpu trainer image.",
        )
    return Shell(Path(path).resolve(), architecture)


class Image:
    """`blobs` writes each part to `scratch` in turn, so that no disk need hold them all. Then there is a `manifest`."""

    def __init__(self, folder: Path, shell: Shell, scratch: Path) -> None:
        self._folder, self._shell, self._file = folder, shell, scratch / "blob"
        self._layers: list[Json] = []
        self.manifest = b""

    def blobs(self) -> Iterator[tuple[Path, str]]:
        """Each file with its digest."""
        names = sorted(files_in(self._folder))
        large = [name for name in names if (self._folder / name).stat().st_size >= _OWN_LAYER_BYTES]
        for files in (None, *([each] for each in large), [name for name in names if name not in large]):
            with tarfile.TarFile(self._file, "w", format=tarfile.PAX_FORMAT, copybufsize=2**20) as layer:
                if files is None:
                    self._add_shell(layer)
                for name in files or ():
                    _add_file(layer, f"models/{name}", self._folder / name, 0o644)
            self._layers.append(self._descriptor(_LAYER))
            yield self._file, self._layers[-1]["digest"]
        settings = {"User": "65532:65532", "Env": ["PATH=/bin"], "Cmd": ["sleep", "infinity"]}
        layers = {"type": "layers", "diff_ids": [each["digest"] for each in self._layers]}
        platform = {"architecture": self._shell.architecture, "os": "linux"}
        self._file.write_text(json.dumps(platform | {"config": settings, "rootfs": layers}))
        config = self._descriptor(_CONFIG)
        yield self._file, config["digest"]
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": self._layers}
        self.manifest = json.dumps(manifest).encode()

    def _add_shell(self, layer: tarfile.TarFile) -> None:
        for name in ("bin", "models"):
            layer.addfile(_entry(name, tarfile.DIRTYPE, 0o755))
        _add_file(layer, "bin/busybox", self._shell.file, 0o755)
        for tool in _TOOLS:
            link = _entry(f"bin/{tool}", tarfile.SYMTYPE, 0o777)
            link.linkname = "busybox"
            layer.addfile(link)

    def _descriptor(self, media_type: str) -> Json:
        with self._file.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": self._file.stat().st_size}


def _entry(name: str, kind: bytes, mode: int) -> tarfile.TarInfo:
    """It has no time and no owner."""
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode = kind, mode
    return entry


def _add_file(layer: tarfile.TarFile, name: str, path: Path, mode: int) -> None:
    entry = _entry(name, tarfile.REGTYPE, mode)
    entry.size = path.stat().st_size
    with path.open("rb") as file:
        layer.addfile(entry, file)
