"""A file of FineTuneJobs, and of the ConfigMaps that go with them."""

import base64
import binascii
from dataclasses import dataclass, field
from typing import Any

from finetune_api import GROUP, KIND
from finetune_api.base import Json
from finetune_cli.display.output import InputError
from finetune_cli.manifest.kubectl_yaml import read_documents
from finetune_cli.manifest.validation import problems_of
from finetune_operator.job import Job, read_job


@dataclass(frozen=True)
class ManifestFile:
    """The objects of one file. Its jobs are as written, and have yet to be validated."""

    name: str
    jobs: list[Json]
    config_maps: dict[str, dict[str, bytes]]
    others: list[Json] = field(default_factory=list)  # every object that is no job

    def valid_jobs(self) -> list[Job]:
        if problems := [f"{self.name}: {problem}" for body in self.jobs for problem in problems_of(body)]:
            raise InputError("\n".join(problems))
        return [read_job(body) for body in self.jobs]

    def only_job(self) -> Job:
        job, *others = self.valid_jobs()
        if others:
            raise InputError(f"{self.name} holds {len(others) + 1} FineTuneJobs. Give this command a file with one.")
        return job

    def deepspeed_text(self, job: Job) -> str | None:
        """None unless deepspeed.configMapRef names a ConfigMap of this file."""
        reference = job.spec.deepspeed.config_map_ref
        content = self.config_maps.get(reference.name, {}).get(reference.key) if reference else None
        return None if content is None else content.decode(errors="replace")


def read_manifest_file(name: str) -> ManifestFile:
    return manifest_of(name, read_documents(name))


def manifest_of(name: str, documents: list[Any]) -> ManifestFile:
    objects: list[Json] = []
    for document in documents:
        is_list = isinstance(document, dict) and document.get("kind") == "List"
        objects += document["items"] if is_list and isinstance(document.get("items"), list) else [document]
    for number, body in enumerate(objects, 1):
        if not isinstance(body, dict) or "kind" not in body:
            raise InputError(f"{name}: document {number} has no kind, so it is no Kubernetes object.")
        if str(body.get("apiVersion")).startswith(f"{GROUP}/") and body["kind"] != KIND:
            raise InputError(f"{name}: kind: {body['kind']} is no kind of {GROUP}; write {KIND}.")
    jobs = [body for body in objects if body["kind"] == KIND]
    if not jobs:
        raise InputError(f"{name} holds no {KIND}.")
    config_maps = dict(_config_map(name, body) for body in objects if body["kind"] == "ConfigMap")
    return ManifestFile(name, jobs, config_maps, [body for body in objects if body["kind"] != KIND])


def _config_map(file: str, body: Json) -> tuple[str, dict[str, bytes]]:
    try:
        files = {key: text.encode() for key, text in (body.get("data") or {}).items()}
        files |= {key: base64.b64decode(text) for key, text in (body.get("binaryData") or {}).items()}
        return str(body["metadata"]["name"]), files
    except (AttributeError, KeyError, TypeError, UnicodeError, binascii.Error) as error:
        raise InputError(f"{file}: a ConfigMap needs metadata.name, and text for each key of its data.") from error
