"""From a command's argument to the output, and the run under it, that the user means."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from finetune_api.harmless_text import one_line
from finetune_api.identity import changed_defaults, run_name
from finetune_api.protocol.requests import Place
from finetune_api.spec.uris import parse_uri
from finetune_cli.cluster.options import names_a_job
from finetune_cli.display.output import InputError
from finetune_cli.manifest.files import read_manifest_file
from finetune_operator.job import Job

_MANIFESTS = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Location:
    """Where the user says that runs are: by a URI or a path, by a manifest, or by a job on the cluster."""

    output: str = ""
    run: str = ""  # its folder's name, or an alias
    job_name: str | None = None  # of a job on the cluster, whose status has the output and the run
    manifest_job: Job | None = None
    folder: Path = field(default_factory=Path.cwd)  # what relative paths start from

    def place(self, namespace: str | None = None) -> Place:
        """A manifest's run is named by a hash, which covers the namespace that it ran in, and two runs may share."""
        if (job := self.manifest_job) is None:
            return Place(output=self.output, run=self.run)
        name = run_name(namespace or job.namespace, job.name, job.spec)
        changed = None if job.spec.run_name else changed_defaults(job.spec)
        cache = job.spec.cache.uri if job.spec.cache else None
        return Place(
            output=self.output, run=name, changed_defaults=changed, is_scheduled=bool(job.spec.schedule), cache=cache
        )


def parse_location(text: str, *, is_a_run: bool) -> Location:
    if names_a_job(text) and not Path(text).exists():
        return Location(job_name=text.partition("/")[2])
    if text.endswith(_MANIFESTS) and "://" not in text and not Path(text).is_dir():
        job = read_manifest_file(text).only_job()
        return Location(job.spec.output.uri, manifest_job=job, folder=Path(text).absolute().parent)
    uri = text if "://" in text else os.path.abspath(text)  # noqa: PTH100 (it keeps an alias's own name)
    with suppress(ValueError):
        if text and parse_uri(uri).is_writable:
            if not is_a_run:
                return Location(uri)
            output, _, name = uri.rstrip("/").rpartition("/")
            parse_uri(f"{output}/")
            return Location(output or "/", name)
    wanted = "a run folder, an alias" if is_a_run else "a job's output.uri"
    raise InputError(
        f"{one_line(text) or 'An empty name'} is no place of runs. Name {wanted}, a manifest, or ftj/NAME."
    )
