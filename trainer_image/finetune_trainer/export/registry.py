"""Pushes a folder to output.image with ORAS, which needs no daemon and skips the layers that a registry has."""

import base64
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from finetune_api.protocol.job_file import REGISTRY_CONFIG_VARIABLE, SECRET_PREFIX, JobFile
from finetune_api.reasons import JobError, Reason
from finetune_trainer.export.oci_image import MANIFEST, Image, find_shell
from finetune_trainer.export.running import ProgramError, program, run_program
from finetune_trainer.runtime.redaction import SecretFilter

_FIELD = "output.image"
_DENIED = r"unauthorized|denied|forbidden|credential|status code 40[13]|invalid config"
_SECRET_CURE = (
    "Name a Secret of the type kubernetes.io/dockerconfigjson that may push there in output.image.secret. For "
    f"`finetune run`, log in with Docker or ORAS, or set {REGISTRY_CONFIG_VARIABLE}."
)


def check_registry(job: JobFile) -> None:
    """Pushes a few bytes that no image names, since the right to read says nothing of the right to write."""
    find_shell()
    with _registry(job) as registry:
        (probe := registry.scratch / "probe").write_bytes(os.urandom(16))
        registry.push_blob(probe, _digest_of(probe.read_bytes()))


def push_image(job: JobFile, folder: Path, tag: str, beat: Callable[[], None]) -> str:
    """Returns the image's name with its digest."""
    with _registry(job, beat) as registry:
        image = Image(folder, find_shell(), registry.scratch)
        for file, digest in image.blobs():
            registry.push_blob(file, digest)
        (manifest := registry.scratch / "manifest.json").write_bytes(image.manifest)
        registry.oras("manifest", "push", "--media-type", MANIFEST, f"{registry.repository}:{tag}", manifest)
        return f"{registry.repository}@{_digest_of(image.manifest)}"


def image_tag(run: str, content: str) -> str:
    """A tag has 128 characters at most, and the end of a run's name tells it from others."""
    tag = run if content == "model" else f"{run}-{content}"
    return re.sub(r"^\W|[^\w.-]", "_", tag[-128:], flags=re.ASCII)


class _Registry:
    def __init__(self, repository: str, scratch: Path, beat: Callable[[], None]) -> None:
        self.repository, self.scratch, self._beat = repository, scratch, beat
        self._config, self._options = os.environ.get(REGISTRY_CONFIG_VARIABLE, ""), list[str | Path]()
        if self._config:  # otherwise ORAS reads Docker's own file
            (file := scratch / "config.json").write_text(self._config)
            self._options = ["--registry-config", file]

    def push_blob(self, file: Path, digest: str) -> None:
        self.oras("blob", "push", f"{self.repository}@{digest}", file)

    def oras(self, *arguments: str | Path) -> None:
        try:
            run_program([program("oras", _FIELD), *arguments, *self._options], self._beat)
        except ProgramError as error:
            secrets = {f"{SECRET_PREFIX}{index}": each for index, each in enumerate(_credentials_in(self._config))}
            cause = SecretFilter(secrets).text(str(error))
            reason, cure = Reason.PUBLISH_FAILED, "Check the repository's name, and that the registry is up."
            if re.search(_DENIED, cause, re.IGNORECASE):
                reason, cure = Reason.ACCESS_DENIED, _SECRET_CURE
            elif "x509" in cause:
                reason, cure = Reason.ACCESS_DENIED, "Add its authority to the chart's caBundle, or to SSL_CERT_FILE."
            raise JobError(reason, f"{_FIELD}: {self.repository} cannot be pushed to: {cause}. {cure}") from None


@contextmanager
def _registry(job: JobFile, beat: Callable[[], None] = lambda: None) -> Iterator[_Registry]:
    assert job.spec.output.image
    Path(job.scratch_dir).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=job.scratch_dir) as scratch:
        yield _Registry(job.spec.output.image.repository, Path(scratch), beat)


def _credentials_in(config: str) -> Iterator[str]:
    """Each as it is written and decoded, since ORAS quotes one that is malformed."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for entry in json.loads(config)["auths"].values():
            yield from (entry[key] for key in ("auth", "password", "identitytoken", "registrytoken") if key in entry)
            with suppress(ValueError):
                yield base64.b64decode(entry.get("auth", "")).decode(errors="replace")


def _digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
