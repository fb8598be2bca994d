"""An image's file, from wherever its row says that it is."""

import tempfile
from functools import lru_cache
from pathlib import Path

from huggingface_hub import hf_hub_download

from finetune_api.protocol.job_file import JobFile
from finetune_api.quantities import MIB
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.uris import Uri, parse_uri, unsigned
from finetune_trainer.data.errors import bad
from finetune_trainer.data.limits import MAX_IMAGE_BYTES
from finetune_trainer.data.readers.interface import ImageReference
from finetune_trainer.stores.hub import hub_errors
from finetune_trainer.stores.locations import hub_cache, local_path, open_store

_IF_ABSENT = (
    "A path counts from the row's own file; dataset.derive can put a folder before it, as in "
    "{images: 'photos/{{ image }}'}, or leave the images out, as in {images: '[]'}."
)


def subject_of(where: str, image: ImageReference) -> str:
    """What an error about the image begins with."""
    return f"{where}: an image in it" if isinstance(image, bytes) else f"{where}: the image {unsigned(image)[:200]}"


class ImageFetcher:
    """Reads images from any store, up to a limit of size. Several threads may use it at once."""

    def __init__(self, job: JobFile) -> None:
        self._job = job
        self._store = lru_cache(maxsize=32)(lambda root: open_store(job, "dataset", root))

    def fetch(self, where: str, image: ImageReference) -> bytes:
        subject = subject_of(where, image)
        file = image if isinstance(image, bytes) else self._read(subject, image)
        _check_size(subject, len(file))
        return file

    def _read(self, subject: str, text: str) -> bytes:
        try:
            uri = parse_uri(text)
        except ValueError:
            raise bad(f"{subject} is on no known kind of store. Use https://, a bucket's URI or a path.") from None
        if uri.is_mounted:
            if uri.scheme != "path" and uri.container not in self._job.spec.containers(uri.scheme):
                raise bad(f"{subject} is on a volume that the job does not name. Put the images where the rows are.")
            return _read_file(subject, local_path(self._job, text))
        if uri.scheme == "job":
            raise bad(f"{subject} is a job, and no file. Use https://, a bucket's URI or a path.")
        with tempfile.TemporaryDirectory() as folder:
            if uri.scheme == "hf":
                return _read_file(subject, self._from_the_hub(subject, uri, Path(folder)))
            root = f"{uri.scheme}://{uri.container}" if uri.is_in_bucket else text
            try:
                name, copy = "" if root == text else uri.path, Path(folder, "image")
                self._store(root).download(name, copy, lambda moved: _check_size(subject, moved))
            except JobError as error:
                if error.reason == Reason.DATASET_NOT_FOUND:
                    raise _absent(subject) from None
                if error.reason == Reason.INVALID_DATASET:
                    raise
                raise JobError(error.reason, f"{subject} cannot be fetched. {error.message}") from None
            return copy.read_bytes()

    def _from_the_hub(self, subject: str, uri: Uri, folder: Path) -> Path:
        """At the revision of the rows, if they are in the same repository."""
        sources = [*self._job.spec.dataset.training_sources.values(), *self._job.spec.dataset.eval_sources]
        revision = next((each.revision for each in sources if parse_uri(each.uri).container == uri.container), "main")
        with hub_errors(subject, uri.container, revision, Reason.DATASET_NOT_FOUND):
            cache = hub_cache(self._job) or folder
            file = hf_hub_download(uri.container, uri.path, repo_type="dataset", revision=revision, cache_dir=cache)
        return Path(file)


def _read_file(subject: str, path: Path) -> bytes:
    try:
        if not path.is_file():
            raise _absent(subject)
        _check_size(subject, path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise bad(f"{subject} cannot be read: {error.strerror}. Check its name, and who may read it.") from error


def _absent(subject: str) -> JobError:
    return JobError(Reason.DATASET_NOT_FOUND, f"{subject} does not exist. {_IF_ABSENT}")


def _check_size(subject: str, size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise bad(f"{subject} is larger than {MAX_IMAGE_BYTES // MIB} MiB. Scale it down, or save it as JPEG.")
