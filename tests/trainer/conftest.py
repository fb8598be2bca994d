import json
import os
import shutil
import tempfile

import pytest

from finetune_api.protocol.job_file import Holder, JobFile
from finetune_api.spec import JobSpec
from finetune_trainer.inputs.model_files import resolve_model
from finetune_trainer.runtime.channel import AgentChannel
from tests.support.hub_stand_in import hub_server
from tests.support.servers import serving
from tests.support.specs import manifest

LOCAL = {
    "model": {"uri": "./model"},
    "dataset": {"uri": "./train.jsonl"},
    "output": {"uri": "./runs"},
    "compute": {"accelerator": "cpu"},
}


@pytest.fixture
def here(inputs, tmp_path, monkeypatch):
    """The working folder, with a copy of the inputs."""
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def job_file(here):
    def build(owner="uid", attempt=1, pod="pod", **changes):
        spec = JobSpec.model_validate(manifest(base=LOCAL, **changes)["spec"])
        return JobFile(
            name="job",
            run_name="run",
            holder=Holder(owner=owner, attempt=attempt),
            spec=spec,
            scratch_dir=str(here / "scratch" / pod),
        )

    return build


@pytest.fixture
def prepare(here, job_file):
    """Prepare itself, in this process, which spares each test the seconds that the libraries take to load."""
    from finetune_trainer.prepare.folder import prepare_folder

    def run(**changes):
        (here / "job.json").write_text(json.dumps(job_file(**changes).to_json()))
        return prepare_folder(AgentChannel(here, here, os.getpid()))

    return run


@pytest.fixture
def preview(here, job_file):
    """What `finetune data` would show, of every row."""
    from finetune_trainer.prepare.preview import preview as preview_rows

    def run(**changes):
        job = job_file(**changes).model_copy(update={"scratch_dir": tempfile.mkdtemp(dir=here)})
        (here / "job.json").write_text(json.dumps(job.to_json()))
        model = resolve_model(job, "model.uri", job.spec.model.uri, job.spec.model.revision, weights=False)
        return preview_rows(AgentChannel(here, here, os.getpid()), model, 1000)

    return run


@pytest.fixture
def hub(here, monkeypatch):
    """The folder that a Hub stand-in serves."""
    import datasets.config
    from huggingface_hub import constants, hf_api

    with serving(hub_server(here / "hub")) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", endpoint)
        monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        yield here / "hub"
