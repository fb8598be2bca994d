"""Every store through its real client: against MinIO, Azurite, a GCS emulator, a YTsaurus stand-in, a web server."""

import functools
import re
import ssl
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from finetune_api.reasons import JobError
from finetune_api.status.facts import CheckpointLayout
from finetune_trainer.agent.pod_environment import trust_the_ca_bundle
from finetune_trainer.data.images import fetching
from finetune_trainer.inputs.model_files import fetch_model, resolve_model
from finetune_trainer.run.aliases import Alias, alias_target
from finetune_trainer.run.checkpoints import CheckpointStore
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import CommitMarker, Tally
from finetune_trainer.runtime import activity
from finetune_trainer.runtime.files import files_in
from finetune_trainer.stores import locations
from finetune_trainer.stores.locations import open_store
from finetune_trainer.stores.transfers import upload_files
from tests.support import servers, ytsaurus_stand_in
from tests.support.families import FAMILIES
from tests.support.pictures import write_colour_rows
from tests.support.tiny_model import largest_difference


@pytest.fixture(scope="module")
def ytsaurus(tmp_path_factory):
    with servers.serving(ytsaurus_stand_in.ytsaurus_server(tmp_path_factory.mktemp("yt"))) as server:
        yield server


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="module", params=["s3", "gs", "az", "yt"])
def service(request, tmp_path_factory):
    if request.param == "yt":
        yield (
            f"yt://127.0.0.1:{request.getfixturevalue('ytsaurus').server_port}//home",
            {"YT_TOKEN": ytsaurus_stand_in.TOKEN},
        )
    elif request.param == "s3":
        yield "s3://bucket", request.getfixturevalue("minio").variables
    else:
        with {"gs": servers.gcs_emulator, "az": servers.azurite}[request.param](
            tmp_path_factory.mktemp("data")
        ) as server:
            yield f"{request.param}://bucket", server.variables


@pytest.fixture
def root(service, monkeypatch):
    monkeypatch.setattr(locations, "OTHER_PATIENCE_SECONDS", 0)
    for name, value in service[1].items():
        monkeypatch.setenv(name, value)
    return f"{service[0]}/{uuid.uuid4().hex[:8]}"


@pytest.fixture
def store(job_file, root):
    return open_store(job_file(), "output.uri", root)


def test_files_are_written_listed_read_and_removed(store):
    assert (store.read("a"), store.info("a"), store.entries(""), store.files("")) == (None, None, [], {})
    for name in ("a", "step-1/b", "step-1/deep/c [1]*", "step-10/b"):
        store.write(name, name.encode())
    assert store.entries("") == ["a", "step-1", "step-10"]
    assert {name: info.size for name, info in store.files("step-1").items()} == {"b": 8, "deep/c [1]*": 18}
    assert (store.read("step-1/deep/c [1]*"), store.info("step-1")) == (b"step-1/deep/c [1]*", None)
    for name in ("step-1", "a", "absent"):
        store.remove(name)
    assert list(store.files("")) == ["step-10/b"]


def test_create_keeps_the_first_content_and_a_new_content_has_a_new_version(store):
    store.create("claim", b"first")
    version = store.info("claim").version
    store.create("claim", b"other")
    assert store.read("claim") == b"first"
    store.write("claim", b"later")
    assert store.info("claim").version != version


def test_of_two_writers_that_saw_the_same_alias_only_the_first_moves_it(job_file, root):
    job = job_file(output={"uri": root})
    first, second = Alias(RunFolder(job).output, "latest"), Alias(RunFolder(job).output, "latest")
    assert first.look() == second.look() == (None, None)
    assert first.move("good", f"{root}/good/model", None, "publish")
    assert not second.move("poor", f"{root}/poor/model", None, "publish")
    assert second.look()[0] == "good"
    assert second.move("better", f"{root}/better/model", "good", "promote")
    assert alias_target(RunFolder(job).output, "latest") == "better"


def test_images_are_read_from_beside_their_rows_up_to_their_limit(preview, here, store, root, monkeypatch):
    FAMILIES["Qwen3-VL"].build(here / "vision")
    folder = write_colour_rows(here / "colours/rows.jsonl", 10).parent
    upload_files(folder, files_in(folder), store, "colours", "saving")
    spec = {"model": {"uri": "./vision"}, "dataset": {"uri": f"{root}/colours"}}
    assert preview(**spec).examples == preview(**spec | {"dataset": {"uri": "./colours"}}).examples
    store.remove("colours/photos/rows-9.png")
    with pytest.raises(JobError, match=r"line 10: the image \S+/colours/photos/rows-9.png does not exist"):
        preview(**spec)
    monkeypatch.setattr(fetching, "MAX_IMAGE_BYTES", 100)
    with pytest.raises(JobError, match=r"line 1: the image \S+ is larger than"):
        preview(**spec)


def test_a_model_and_rows_are_read_and_a_run_is_prepared_and_found_again(prepare, job_file, here, store, root):
    upload_files(here / "model", files_in(here / "model"), store, "model", "saving")
    upload_files(here, ["train.jsonl", "eval.jsonl"], store, "rows", "saving")
    spec = {
        "model": {"uri": f"{root}/model"},
        "dataset": {"uri": f"{root}/rows/t*.jsonl"},
        "output": {"uri": f"{root}/runs"},
    }
    facts = prepare(**spec).facts
    assert facts.rows == 27
    assert prepare(**spec, pod="another").facts == facts

    job = job_file(**spec, pod="training")
    folder = RunFolder(job)
    assert largest_difference(fetch_model(job, "model.uri", folder.prepared_record().model), here / "model") == 0
    assert (folder.fetch("prepared") / "train.arrow").stat().st_size > 0
    with pytest.raises(JobError, match="differs in trigger"):
        prepare(**spec, trigger="other")
    with pytest.raises(JobError, match=r"Did you mean train\.jsonl"):
        prepare(**spec | {"dataset": {"uri": f"{root}/rows/trian.jsonl"}, "output": {"uri": f"{root}/other"}})


def test_a_replaced_writer_spoils_no_checkpoint_even_of_the_same_step(job_file, root):
    def stage(attempt):
        folder = RunFolder(job_file(output={"uri": root}, attempt=attempt, pod=str(attempt)))
        folder.take_hold()
        store = CheckpointStore(folder)
        store.staging(5).mkdir(parents=True)
        (store.staging(5) / "weights").write_text(f"of attempt {attempt}")
        return store

    def save(store):
        files = store.secure(5, ["weights"])
        store.commit(CommitMarker(step=5, layout=CheckpointLayout(stage=0, devices=1), tally=Tally(), files=files))

    zombie, successor = stage(1), stage(2)
    save(successor)
    with pytest.raises(JobError, match="a later attempt"):
        save(zombie)
    marker = successor.marker(5)
    assert successor.check(marker, ["weights"])
    assert (successor.path(marker) / "weights").read_text() == "of attempt 2"
    successor.prune(newest=9, keep=0, best=None)
    assert successor.steps() == []


@pytest.mark.parametrize("service", ["s3"], indirect=True)
@pytest.mark.parametrize(
    ("variables", "bucket", "words"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "bucket", r"AccessDenied output\.uri: .* Set secrets\.s3"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "bucket", r"AccessDenied .* Set secrets\.s3"),
        ({}, "absent", "OutputNotWritable .* that the bucket exists"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}, "bucket", "StoreUnavailable .* Check its endpoint"),
    ],
)
def test_a_store_that_cannot_be_used_is_named_with_the_cure(prepare, root, monkeypatch, variables, bucket, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(JobError, check=lambda error: re.match(words, f"{error.reason} {error}")):
        prepare(output={"uri": f"s3://{bucket}/runs"})


@pytest.mark.parametrize("service", ["s3"], indirect=True)
def test_a_write_waits_for_a_store_that_is_away(job_file, root, minio, monkeypatch):
    store = open_store(job_file(), "output.uri", root, patience_seconds=300)
    minio.stop()
    monkeypatch.setattr(activity, "_watchers", [lambda _: minio.process.poll() is None or minio.start()])
    store.write("file", b"kept")
    assert store.read("file") == b"kept"


@pytest.mark.parametrize("service", ["s3"], indirect=True)
def test_jobs_that_fill_one_cache_at_once_download_each_file_once_and_show_progress(
    job_file, here, store, root, monkeypatch
):
    from finetune_trainer.stores.buckets import BucketStore

    upload_files(here / "model", files_in(here / "model"), store, "", "saving")
    downloads, shown, download = [], [], BucketStore.download
    monkeypatch.setattr(BucketStore, "download", lambda *given: (downloads.append(given[1]), download(*given)))
    monkeypatch.setattr(activity, "_watchers", [shown.append])
    monkeypatch.setattr(activity, "_SHOW_SECONDS", 0)
    jobs = [job_file(cache={"uri": "./cache"}, pod=str(number)) for number in range(4)]
    model = resolve_model(jobs[0], "model.uri", root, "main")
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(lambda job: fetch_model(job, "model.uri", model), jobs))
    assert folder.is_relative_to(here / "cache")
    assert sorted(downloads) == sorted(model.files)
    assert max(each.bytes for each in shown if each) == sum(model.files.values())


@pytest.mark.parametrize("service", ["yt"], indirect=True)
def test_a_ytsaurus_table_is_read_with_its_text_whole(preview, ytsaurus, store, root, monkeypatch):
    store.write("plays", '{"text": "Ромео, où es-tu?", "act": 2}\n'.encode())
    ytsaurus.tables.add(f"//{root.rpartition('//')[2]}/plays")
    assert preview(dataset={"uri": f"{root}/plays"}).examples[0].trained == "Ромео, où es-tu?<|end|>"
    monkeypatch.setenv("YT_TOKEN", "wrong")
    with pytest.raises(JobError, match=r"Set secrets\.ytsaurus"):
        preview(dataset={"uri": f"{root}/plays"})


@pytest.fixture
def https(here, monkeypatch):
    """The working folder, behind a certificate that only this test trusts."""
    servers.write_certificate(here)
    (here / "state").mkdir()
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"):
        monkeypatch.setenv(name, "")  # so that it is put back
        monkeypatch.delenv(name)
    trust_the_ca_bundle(here, here / "state")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(here / "server.pem")
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=here))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with servers.serving(server):
        yield f"https://127.0.0.1:{server.server_port}"


def test_images_come_over_https_beside_their_rows_or_by_their_urls(preview, here, https):
    FAMILIES["Qwen3-VL"].build(here / "vision")
    write_colour_rows(here / "near.jsonl", 3)
    write_colour_rows(here / "far.jsonl", 3, row_of=lambda _, __, name: {"image": f"{https}/{name}?signature=x"})
    sources = [{"uri": f"{https}/near.jsonl?signature=x"}, {"uri": "./far.jsonl"}]
    assert preview(model={"uri": "./vision"}, dataset={"uri": None, "sources": sources}).images == 6
    (here / "photos/far-1.png").unlink()
    with pytest.raises(JobError, match=r"line 2: the image https://\S+/photos/far-1.png does not exist"):
        preview(model={"uri": "./vision"}, dataset={"uri": "./far.jsonl"})


def test_a_vision_model_comes_over_https_with_its_processor_and_keeps_its_fingerprint(job_file, here, https):
    without = resolve_model(job_file(), "model.uri", f"{https}/model", "main")
    (here / "model/preprocessor_config.json").write_text("{}")
    model = resolve_model(job_file(), "model.uri", f"{https}/model", "main")
    assert (fetch_model(job_file(), "model.uri", model) / "preprocessor_config.json").exists()
    assert model.fingerprint == without.fingerprint


def test_a_model_and_rows_come_over_https(prepare, job_file, here, https):
    (here / "rows.csv").write_text("prompt,completion\nred,cat\n")
    spec = {"model": {"uri": f"{https}/model"}, "dataset": {"uri": f"{https}/rows.csv?signature=x"}}
    assert prepare(**spec).facts.rows == 1
    job = job_file(**spec)
    assert (
        largest_difference(fetch_model(job, "model.uri", RunFolder(job).prepared_record().model), here / "model") == 0
    )
    with pytest.raises(JobError, match="does not exist"):
        prepare(dataset={"uri": f"{https}/absent.csv"}, output={"uri": "./other"})
