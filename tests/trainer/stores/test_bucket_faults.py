"""Buckets that time out, lose answers and refuse: each real client, through a proxy, against a local server."""

import json
import random
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from urllib.parse import quote

import pytest

from finetune_api.reasons import JobError, Reason
from finetune_trainer.stores.buckets import BucketStore
from finetune_trainer.stores.locations import connect
from finetune_trainer.stores.retrying import RetryingStore
from tests.support import servers
from tests.support.fault_proxy import SILENCE, Answer, Request, fault_proxy

OURS, THEIRS = b"our claim", b"their claim"
# With none, it is the store that repeats a failed request; otherwise the cloud's own client.
either_repeats = pytest.mark.parametrize("retries", [0, 2])


def only(*schemes):
    return pytest.mark.parametrize("scheme", schemes)


every_bucket = only("s3", "gs", "az")


@pytest.fixture(scope="module")
def server_of(tmp_path_factory):
    with servers.buckets_on_demand(tmp_path_factory.mktemp("buckets")) as server_of:
        yield server_of


@pytest.fixture
def proxy(scheme, server_of, monkeypatch):
    server = server_of(scheme)
    with servers.serving(fault_proxy(server.port)) as proxy:
        proxy.fault = forward
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value.replace(f":{server.port}", f":{proxy.server_port}"))
        yield proxy


@pytest.fixture
def store(scheme, proxy):
    uri = f"{scheme}://bucket/{uuid.uuid4().hex[:8]}"

    def open_store(retries=2, patience_seconds=60):
        return RetryingStore(partial(connect, uri, retries), "output.uri", uri, patience_seconds)

    return open_store


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(BucketStore, "read_seconds", 1)


def forward(request):
    """The GCS emulator ignores ifGenerationMatch=0, which Google answers with 412 for an object that exists."""
    if "ifGenerationMatch=0" in request.path:
        name = json.loads(re.search(rb"\{.*\}", request.body)[0])["name"]
        lookup = replace(request, method="GET", path=f"/storage/v1/b/bucket/o/{quote(name, '')}", headers={}, body=b"")
        if lookup.forward().status == 200:
            return Answer(412)
    return request.forward()


def on_our_writes(*faults):
    """Each fault takes one write of OURS, in turn."""
    left = list(faults)

    def fault(request):
        return left.pop(0)(request) if left and OURS in request.body else forward(request)

    fault.left = left
    return fault


def s3_error(status, code):
    return Answer(status, f"<Error><Code>{code}</Code><Message>In words of its own.</Message></Error>".encode())


@every_bucket
@either_repeats
def test_a_write_that_timed_out_never_replaces_a_rival_s_claim(proxy, store, retries, short_timeout):
    delayed = []

    def time_out(request):
        delayed.append(request)
        return SILENCE

    def let_the_rival_in_first(request):
        store().create("claim", THEIRS)
        return forward(request)

    proxy.fault = on_our_writes(time_out, let_the_rival_in_first)
    store(retries).create("claim", OURS)
    assert store().read("claim") == THEIRS
    assert forward(delayed[0]).status in (409, 412), "the first write, when it arrives after all"
    assert store().read("claim") == THEIRS


@every_bucket
@either_repeats
def test_a_write_that_landed_but_whose_answer_was_lost_holds_the_claim(proxy, store, retries, short_timeout):
    versions = []

    def lose_the_answer(request):
        forward(request)
        versions.append(store().info("claim"))
        store().create("claim", THEIRS)
        return SILENCE

    proxy.fault = on_our_writes(lose_the_answer)
    store(retries).create("claim", OURS)
    assert (store().read("claim"), [store().info("claim")]) == (OURS, versions)


@every_bucket
def test_a_write_that_keeps_failing_is_reported_and_never_loses_its_condition(proxy, store):
    writes = []

    def fail_writes(request):
        if OURS not in request.body:
            return forward(request)
        writes.append(request)
        return Answer(503)

    proxy.fault = fail_writes
    with pytest.raises(JobError, match=r"answers with an error \(503") as failure:
        store(retries=0, patience_seconds=0.5).create("claim", OURS)
    assert (failure.value.reason, store().read("claim")) == (Reason.STORE_UNAVAILABLE, None)
    assert len(writes) == 2
    assert all(each.headers["If-None-Match"] == "*" or "ifGenerationMatch=0" in each.path for each in writes)


@only("s3", "az")
def test_of_many_writers_at_once_all_see_the_same_winner(store):
    def claim(number):
        shared.create("claim", b"%d" % number)
        return shared.read("claim")

    shared = store()
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(claim, range(8)))) == 1


@only("s3")
def test_a_race_that_nobody_has_won_yet_is_tried_again(proxy, store):
    proxy.fault = on_our_writes(lambda _: s3_error(409, "ConditionalRequestConflict"))
    store().create("claim", OURS)
    assert (store().read("claim"), proxy.fault.left) == (OURS, [])


@only("s3")
@pytest.mark.parametrize("answer", [s3_error(501, "NotImplemented"), s3_error(400, "NotImplemented"), Answer(501)])
def test_a_server_that_rejects_conditions_is_used_without_them_and_the_log_says_so(proxy, store, caplog, answer):
    proxy.fault = lambda request: answer if request.headers["If-None-Match"] else forward(request)
    store().create("claim", THEIRS)
    store().create("claim", OURS)
    assert store().read("claim") == THEIRS
    assert "s3://bucket has no conditional writes" in caplog.text


@only("s3")
def test_a_claim_that_came_while_the_condition_was_rejected_is_kept(proxy, store):
    def reject(_):
        store().write("claim", THEIRS)
        return s3_error(501, "NotImplemented")

    proxy.fault = on_our_writes(reject)
    store().create("claim", OURS)
    assert store().read("claim") == THEIRS


@only("gs")
def test_a_server_that_ignores_conditions_keeps_an_earlier_claim(proxy, store):
    proxy.fault = Request.forward
    store().create("claim", THEIRS)
    store().create("claim", OURS)
    assert store().read("claim") == THEIRS


@every_bucket
def test_a_file_of_many_parts_survives_a_failed_part_and_a_cut_download(proxy, store, tmp_path):
    content, faults, moved = random.Random(0).randbytes(17 * 2**20), ["fail", "cut"], []
    (tmp_path / "sent").write_bytes(content)

    def fault(request):
        if len(request.body) > 2**20 and "fail" in faults:
            faults.remove("fail")
            return Answer(503)
        answer = forward(request)
        if len(answer.body) > 2**20 and "cut" in faults:
            faults.remove("cut")
            answer.cut_after = 2**19
        return answer

    proxy.fault = fault
    store().upload(tmp_path / "sent", "weights", lambda _: None)
    store().download("weights", tmp_path / "received", moved.append)
    assert (faults, max(moved)) == ([], len(content))
    assert (tmp_path / "received").read_bytes() == content


@every_bucket
def test_an_empty_file_moves_and_a_full_local_disk_is_not_blamed_on_the_store(store, tmp_path):
    (tmp_path / "sent").touch()
    store().upload(tmp_path / "sent", "empty", lambda _: None)
    store().download("empty", tmp_path / "received", lambda _: None)
    assert (tmp_path / "received").read_bytes() == b""

    store().write("file", bytes(2**16))
    (tmp_path / "full").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space left"):
        store().download("file", tmp_path / "full", lambda _: None)


@every_bucket
@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (401, Reason.ACCESS_DENIED),
        (403, Reason.ACCESS_DENIED),
        (404, Reason.OUTPUT_NOT_WRITABLE),
        (429, Reason.STORE_UNAVAILABLE),
        (500, Reason.STORE_UNAVAILABLE),
        (507, Reason.DISK_FULL),
    ],
)
def test_the_status_decides_the_reason_whatever_the_words(proxy, store, tmp_path, status, reason):
    proxy.fault = lambda _: Answer(status)
    (tmp_path / "file").write_bytes(OURS)
    impatient, name = store(retries=0, patience_seconds=0), "Forbidden-QuotaExceeded-NoSuchBucket"
    for call in (partial(impatient.write, name, OURS), partial(impatient.upload, tmp_path / "file", name, print)):
        with pytest.raises(JobError, check=lambda error: error.reason == reason):
            call()


@only("s3")
@pytest.mark.parametrize(
    ("code", "reason"), [("ExpiredToken", Reason.ACCESS_DENIED), ("XMinioAdminBucketQuotaExceeded", Reason.DISK_FULL)]
)
def test_s3_s_code_decides_where_its_status_is_400(proxy, store, code, reason):
    proxy.fault = lambda _: s3_error(400, code)
    with pytest.raises(JobError, match=code, check=lambda error: error.reason == reason):
        store().create("claim", OURS)
