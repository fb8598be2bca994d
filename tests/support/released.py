"""What the releases stored. tests/released/README.md says how it was made."""

import json
import shutil
from typing import get_args

from pydantic import BaseModel

from finetune_api.identity import run_name
from finetune_api.protocol.job_file import Holder, JobFile
from finetune_api.spec import JobSpec
from tests.support.environment import ROOT

RELEASED = ROOT / "tests/released"


def field_paths(kind, prefix=""):
    """Such as compute.nodes, for every field within a model or a type that holds one."""
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return {path for each in get_args(kind) for path in field_paths(each, prefix)}
    fields = {prefix + field.alias: field.annotation for field in kind.model_fields.values()}
    return {*fields, *(path for name, each in fields.items() for path in field_paths(each, f"{name}."))}


def job_of_the_second_release(name, folder, monkeypatch, **sections):
    """The job of that run, in a copy of the release's files, which becomes the working folder."""
    if not (folder / "second").exists():
        shutil.copytree(RELEASED, folder, dirs_exist_ok=True)
    monkeypatch.chdir(folder / "second")
    written = json.loads((RELEASED / "second" / f"{name}.json").read_text())["spec"]
    spec = JobSpec.model_validate(written | {key: written.get(key, {}) | each for key, each in sections.items()})
    holder = Holder(owner="new", attempt=1)
    return JobFile(name=name, run_name=run_name("default", name, spec), holder=holder, spec=spec, scratch_dir="scratch")
