"""output.image, against a real registry with TLS and a password."""

import base64
import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from finetune_api.reasons import JobError
from finetune_trainer.export.registry import image_tag, push_image
from finetune_trainer.export.running import program
from tests.support import servers
from tests.support.evaluating import complete, job_named, prepare


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with servers.registry(tmp_path_factory.mktemp("registry")) as server:
        yield server


@pytest.fixture
def job(here, registry, monkeypatch):
    servers.offer_programs(monkeypatch)
    for name, value in registry.variables.items():
        monkeypatch.setenv(name, value)

    def named(of="model", **changes):
        image = {
            "repository": f"{registry.address}:{registry.port}/team/{here.name.lower().replace('_', '')}",
            "of": of,
        }
        return job_named("run", evaluation=None, output={"image": image}, **changes)

    return named


def pulled(image):
    """The image's root folder, as a runtime would unpack it."""
    Path("config.json").write_text(os.environ["FINETUNE_SECRET_REGISTRY"])
    copy = ["cp", "--from-registry-config", "config.json", "--to-oci-layout", image, "layout:pulled"]
    subprocess.run([program("oras", ""), *copy], check=True, capture_output=True)
    blobs = {f"sha256:{each.name}": each for each in Path("layout/blobs/sha256").iterdir()}
    manifest = json.loads(blobs[image.partition("@")[2]].read_text())
    config = json.loads(blobs[manifest["config"]["digest"]].read_text())
    for digest in config["rootfs"]["diff_ids"]:
        with tarfile.open(blobs[digest]) as layer:
            layer.extractall("root", filter="tar")
    return Path("root").absolute()


def test_an_adapters_job_pushes_the_merged_model_with_a_shell_that_works(ranks, job):
    root = pulled(complete(ranks, job(lora={})).result.image)
    listed = subprocess.check_output([root / "bin/sh", "-c", "ls models"], cwd=root, env={"PATH": "bin"}, text=True)
    assert {"config.json", "model.safetensors", "README.md"} <= set(listed.split())
    assert not Path("runs/run/model").exists()


def test_the_same_files_give_the_same_digest_and_no_layer_is_sent_twice(job, registry):
    def push():
        log, uploads = registry.folder / "server.log", "POST /v2/team/"
        before = log.read_text().count(uploads)
        return push_image(job(), folder, "run", lambda: None), log.read_text().count(uploads) - before

    (folder := Path("files")).mkdir()
    (folder / "weights").write_bytes(os.urandom(2**21))
    (folder / "README.md").write_text("one")
    first, sent = push()
    os.utime(folder / "weights", (0, 1234))
    (folder / "weights").chmod(0o600)
    assert (sent, push()) == (4, (first, 0))
    (folder / "README.md").write_text("two")
    second, sent = push()
    assert (second != first, sent) == (True, 2), "the small files' layer, and the config"


@pytest.mark.parametrize("is_malformed", [False, True])
def test_a_wrong_credential_fails_in_prepare_and_is_not_shown(job, registry, monkeypatch, is_malformed):
    host, password = f"{registry.address}:{registry.port}", "not-the-password"
    malformed = json.dumps({"auths": {host: {"auth": base64.b64encode(password.encode()).decode()}}})
    monkeypatch.setenv("FINETUNE_SECRET_REGISTRY", malformed if is_malformed else servers.docker_config(host, password))
    with pytest.raises(JobError, match=r"output.image: .* cannot be pushed to: .*output.image.secret") as refusal:
        prepare(job())
    assert (refusal.value.reason, password in refusal.value.message) == ("AccessDenied", False)


def test_a_certificate_that_is_not_trusted_is_named(job, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(JobError, match="caBundle"):
        prepare(job())


def test_any_runs_name_makes_a_tag():
    assert image_tag("support-1a2b", "gguf-q8_0") == "support-1a2b-gguf-q8_0"
    assert image_tag("a" * 200 + "-" + "b" * 127, "model") == "_" + "b" * 127
