"""The places that a job writes to, as they are in the field: mounted buckets, other S3 servers, Data Lake, MLflow."""

import errno
import fcntl
import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from finetune_api.reasons import JobError
from finetune_trainer.prepare.folder import check_destinations
from finetune_trainer.run.aliases import Alias, alias_target
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.stores.locations import connect
from tests.support import servers


def refuse(monkeypatch, owner, name, code, when=lambda *_: True):
    real = getattr(owner, name)

    def refusing(*arguments, **options):
        if when(*arguments):
            raise OSError(code, os.strerror(code))
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, refusing)


VOLUMES = {
    "gcsfuse": ((Path, "rename", errno.EMFILE, lambda path, _: path.is_dir()), r"rename a folder \(EMFILE\).* gs://"),
    "mountpoint-s3, renaming": ((Path, "replace", errno.ENOSYS), r"rename a file \(ENOSYS\).* s3://"),
    "mountpoint-s3, appending": ((Path, "open", errno.EPERM, lambda _, *mode: "ab" in mode), "append to a file.* s3"),
    "SMB": ((Path, "symlink_to", errno.EOPNOTSUPP), r"make a symbolic link, as output\.alias needs.* mfsymlinks"),
}


@pytest.mark.parametrize(("lack", "words"), VOLUMES.values(), ids=VOLUMES)
def test_a_volume_that_lacks_an_operation_is_refused_in_prepare(prepare, here, monkeypatch, lack, words):
    refuse(monkeypatch, *lack)
    with pytest.raises(JobError, match=rf"output\.uri: \./runs is on a volume that cannot {words}") as refusal:
        prepare(output={"alias": "latest"})
    assert refusal.value.reason == "OutputNotWritable"
    assert list((here / "runs").iterdir()) == []


def test_a_volume_needs_links_only_for_an_alias_and_locks_only_for_a_cache(job_file, monkeypatch):
    refuse(monkeypatch, Path, "symlink_to", errno.EOPNOTSUPP)
    refuse(monkeypatch, fcntl, "flock", errno.ENOLCK)
    check_destinations(job_file())
    with pytest.raises(JobError, match=r"cache\.uri: \./cache is on a volume that cannot lock a file"):
        check_destinations(job_file(cache={"uri": "./cache"}))


@pytest.mark.parametrize("can_be_removed", [True, False])
def test_the_folders_that_a_server_mounted_first_give_way_to_the_alias(job_file, here, monkeypatch, can_be_removed):
    job = job_file(output={"alias": "latest"})
    for name in ("latest", "run"):
        (here / "runs" / name / "model").mkdir(parents=True)
    if not can_be_removed:
        refuse(monkeypatch, Path, "rmdir", errno.EACCES)
    check_destinations(job)
    assert RunFolder(job).own_record() is None
    alias = Alias(RunFolder(job).output, "latest")
    assert alias.look() == (None, None)
    assert alias.move("run", "./runs/run", None, "publish")
    assert alias_target(RunFolder(job).output, "latest") == "run"
    assert bool(list((here / "runs").glob(".latest.*"))) != can_be_removed


def test_a_folder_with_a_file_keeps_the_aliass_name(job_file, here):
    (here / "runs/latest/model").mkdir(parents=True)
    (here / "runs/latest/model/notes.txt").touch()
    with pytest.raises(JobError, match="exists, and is no alias"):
        check_destinations(job_file(output={"alias": "latest"}))


class SentError(Exception):
    pass


@pytest.mark.parametrize("size", [10, 2**24 + 1], ids=["whole", "in parts"])
@pytest.mark.parametrize("setting", ["", "when_supported"])
def test_another_s3_server_gets_no_checksums_unless_they_are_asked_for(tmp_path, monkeypatch, setting, size):
    variables = {"AWS_ENDPOINT_URL": "https://127.0.0.1:9", "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "key"}
    for name, value in (variables | ({"AWS_REQUEST_CHECKSUM_CALCULATION": setting} if setting else {})).items():
        monkeypatch.setenv(name, value)

    def stop(request, **_):
        raise SentError(str(request.headers).lower())

    store = connect("s3://bucket/runs")
    store._client.meta.events.register("before-send.s3", stop)
    (tmp_path / "file").write_bytes(bytes(size))
    with pytest.raises(SentError) as sent:
        store.upload(tmp_path / "file", "file", lambda _: None)
    assert ("checksum" in str(sent.value)) == bool(setting)


def test_on_a_data_lake_account_folders_go_with_their_files(tmp_path, monkeypatch):
    """Azurite has no hierarchical namespace, so the test makes the marked blobs by which one lists its folders."""
    with servers.azurite(tmp_path) as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        store, deleted = connect("az://bucket/run"), []
        for folder in ("prepared", "prepared/tokenizer", "prepared-not"):
            store._client.upload_blob(f"run/{folder}", b"", metadata={"hdi_isfolder": "true"})
        store.write("prepared/tokenizer/vocab.json", b"{}")
        delete = store._client.delete_blob
        monkeypatch.setattr(store._client, "delete_blob", lambda key: (deleted.append(key), delete(key)))
        store.remove("prepared")
        assert store.entries("") == ["prepared-not"]
        assert deleted == ["run/prepared/tokenizer/vocab.json", "run/prepared/tokenizer", "run/prepared"]


def to_mlflow(job_file, uri):
    return job_file(reporting={"mlflow": {"uri": uri, "registerAs": "tuned"}})


@pytest.mark.long
def test_an_mlflow_server_that_refuses_the_host_name_is_told_from_one_that_is_down(job_file, tmp_path, caplog):
    with servers.mlflow_server(tmp_path) as server:
        check_destinations(to_mlflow(job_file, server.url))
        assert "cannot be reached" not in caplog.text
        with pytest.raises(JobError, match=f"Add localhost:{server.port} to the server's --allowed-hosts"):
            check_destinations(to_mlflow(job_file, f"http://localhost:{server.port}"))
    check_destinations(to_mlflow(job_file, server.url))
    assert "MLflow cannot be reached yet" in caplog.text


class OlderMlflow(BaseHTTPRequestHandler):
    """Version 2, which answers a route that it lacks with Flask's page. Under /guarded it wants a password."""

    def answer(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        status, body = 404, "<title>404 Not Found</title>"
        if self.path.startswith("/guarded"):
            status, body = 401, "You are not authenticated."
        elif "/experiments/get-by-name" in self.path:
            body = json.dumps({"error_code": "RESOURCE_DOES_NOT_EXIST", "message": "No such experiment"})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_POST = answer  # noqa: N815


def test_an_mlflow_server_that_is_too_old_to_register_or_wants_credentials_is_refused(job_file):
    with servers.serving(ThreadingHTTPServer(("127.0.0.1", 0), OlderMlflow)) as server:
        uri = f"http://127.0.0.1:{server.server_port}"
        check_destinations(job_file(reporting={"mlflow": {"uri": uri}}))
        with pytest.raises(JobError, match="older than MLflow 3"):
            check_destinations(to_mlflow(job_file, uri))
        with pytest.raises(JobError, match=r"refuses access \(401\). Set secrets.mlflow"):
            check_destinations(to_mlflow(job_file, f"{uri}/guarded"))
