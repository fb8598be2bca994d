"""The Hub, through its real client against the stand-in: who may push, to what, and a Hub that is hard to reach."""

import os
import subprocess
import sys

import pytest
from huggingface_hub import constants

from finetune_api.reasons import JobError
from finetune_trainer.export.hub_push import push_to_hub
from finetune_trainer.inputs.model_files import resolve_model
from finetune_trainer.prepare.folder import check_destinations
from finetune_trainer.runtime import activity
from finetune_trainer.stores import hub_rate_limit
from tests.support.hub_stand_in import hub_server
from tests.support.servers import free_port, serving

TO_THE_HUB = {"hub": {"repo": "org/tuned"}}


@pytest.fixture
def server(here, monkeypatch):
    with serving(hub_server(here / "hub")) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        files = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setenv("HF_TOKEN", "hf_write")
        yield server


def repository(server, visibility, name="org/tuned"):
    folder = server.root / "models" / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".visibility").write_text(visibility)
    return folder


def test_a_private_model_is_refused_a_public_repository_in_prepare(prepare, server):
    repository(server, "public")
    with pytest.raises(JobError, match=r"org/tuned is public, and output\.hub\.private is true") as refusal:
        prepare(output=TO_THE_HUB)
    assert refusal.value.reason == "OutputConflict"


def test_a_repository_that_was_made_public_during_training_gets_no_file(job_file, here, server):
    job, folder = job_file(output=TO_THE_HUB), repository(server, "private")
    check_destinations(job)
    repository(server, "public")
    with pytest.raises(JobError, match="is public"):
        push_to_hub(job, here / "model")
    assert [path.name for path in server.root.rglob("*") if path.is_file()] == [".visibility"]

    push_to_hub(job_file(output={"hub": {"repo": "org/tuned", "private": False}}), here / "model")
    assert (folder / "model.safetensors").exists()


READ, WRITE = ["repo.content.read"], ["repo.content.read", "repo.write"]


@pytest.mark.parametrize(
    ("scopes", "exists", "refusal"),
    [
        ({"org": READ}, True, "may only read org/tuned"),
        ({"org": READ}, False, "may not create it"),
        ({"org": READ, "other": WRITE}, True, "may only read org/tuned"),
        ({"org/another": WRITE}, False, "may not create it"),
        ({"org/tuned": WRITE}, True, None),
        ({"org": WRITE}, False, None),
    ],
)
def test_a_fine_grained_token_needs_the_right_to_write_there(
    job_file, here, server, monkeypatch, scopes, exists, refusal
):
    server.fine_grained["hf_fine"] = scopes
    monkeypatch.setenv("HF_TOKEN", "hf_fine")
    if exists:
        repository(server, "private")
    job = job_file(output=TO_THE_HUB)
    if refusal:
        with pytest.raises(JobError, match=refusal):
            check_destinations(job)
    else:
        check_destinations(job)
        assert push_to_hub(job, here / "model")


@pytest.mark.parametrize("owner", ["ogr", "readers"])
def test_a_write_token_is_refused_an_organization_that_its_user_cannot_write_to(job_file, server, owner):
    check_destinations(job_file(output={"hub": {"repo": "User/tuned"}}))
    with pytest.raises(JobError, match=f"does not see {owner}/tuned, and may not create it"):
        check_destinations(job_file(output={"hub": {"repo": f"{owner}/tuned"}}))


@pytest.fixture
def slept(monkeypatch):
    """The seconds that the wait for a rate window would have taken."""
    seconds = []
    monkeypatch.setattr(hub_rate_limit, "time", type("Clock", (), {"sleep": seconds.append}))
    return seconds


def test_a_rate_window_is_waited_out_and_is_no_stall(job_file, here, server, slept, monkeypatch):
    push_to_hub(job_file(output=TO_THE_HUB), here / "model")
    beats = []
    monkeypatch.setattr(activity, "_watchers", [beats.append])
    server.rate_windows = [299]
    assert "model.safetensors" in resolve_model(job_file(), "model.uri", "hf://org/tuned", "main").files
    assert (sum(slept), len(beats)) == (300, 300)

    server.rate_windows = [9]
    assert push_to_hub(job_file(output={"hub": {"repo": "org/second"}}), here / "model")


def test_a_rate_limit_that_lasts_is_named_after_two_windows(job_file, server, slept):
    server.rate_windows = [299] * 20
    with pytest.raises(JobError, match=r"model\.uri: hf://org/base: the Hub's rate limit is reached") as failure:
        resolve_model(job_file(), "model.uri", "hf://org/base", "main")
    assert (failure.value.reason, sum(slept)) == ("HubUnavailable", 600)


# In a process of its own, since hf_xet reads its settings once.
THROUGH_XET = """
import sys
from huggingface_hub import HfApi, constants, hf_hub_download
from finetune_api.reasons import JobError, Reason
from finetune_trainer.stores.hub import download_from_hub, falling_back_from_xet, hub_errors

try:
    with hub_errors("dataset.uri", "hf://org/tuned", "main", Reason.DATASET_NOT_FOUND):
        hf_hub_download("org/tuned", "old.safetensors")
except JobError as error:
    print(error.reason, error.message)
print((download_from_hub("model", "org/tuned", "main", {"old.safetensors": 7}, None) / "old.safetensors").read_text())
constants.HF_HUB_DISABLE_XET = False
falling_back_from_xet(lambda: HfApi().upload_folder(repo_id="org/tuned", folder_path=sys.argv[1]))
"""


def test_where_xet_is_blocked_files_go_over_plain_https_or_its_hosts_are_named(here, server):
    folder = repository(server, "private")
    (folder / "old.safetensors").write_text("weights")
    server.xet_url = f"http://127.0.0.1:{free_port('127.0.0.1')}"
    variables = {"HF_ENDPOINT": constants.ENDPOINT, "HF_HOME": str(here / "home"), "HF_HUB_DISABLE_XET": "0"}
    variables |= {"HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "1", "HF_XET_CLIENT_RETRY_BASE_DELAY": "10ms"}
    command = [sys.executable, "-c", THROUGH_XET, here / "model"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    named, fetched = done.stdout.splitlines()
    assert named.startswith("HubUnavailable dataset.uri: hf://org/tuned: the Hub's Xet storage cannot be reached")
    assert (fetched, done.stderr.count("go over plain HTTPS")) == ("weights", 2)
    assert (folder / "model.safetensors").read_bytes() == (here / "model/model.safetensors").read_bytes()


@pytest.mark.parametrize(("token", "words"), [("", "needs a token"), ("hf_read", "may only read")])
def test_a_token_that_cannot_push_is_refused_before_training(prepare, hub, monkeypatch, token, words):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(JobError, match=words):
        prepare(output={"hub": {"repo": "org/tuned"}})
