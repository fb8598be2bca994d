import json
import os
import re
import threading
import time
from html.parser import HTMLParser

import pytest

from finetune_api.identity import what_is_trained
from finetune_api.protocol.replies import LogLine, LogsEnd
from finetune_api.protocol.requests import ReadLogs
from finetune_api.status.reports import Failure, Outcome, Progress, Report, Result, Sample
from finetune_trainer.agent import report_keeper
from finetune_trainer.agent.report_keeper import ReportKeeper, rewrite_the_report
from finetune_trainer.commands.logs import send_logs
from finetune_trainer.report.charts import LineChart
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import ModelRecord, Position, RunRecord, TokenizerRecord
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.stores.local import LocalStore
from tests.operator.model_cluster import FACTS
from tests.support import servers

HOSTILE = '</td><script>alert(1)</script><img src="http://x">&amp;'


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.source = folder.store.read("report.html").decode()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)


def prepared(job, **more_in_each_line):
    folder = RunFolder(job)
    record = RunRecord(
        what=what_is_trained(job.spec),
        created="2026-01-01",
        resolved={},
        model=ModelRecord(uri="https://host/model?signature=private", fingerprint="f", files={}),
        tokenizer=TokenizerRecord(),
        data_fingerprint="f",
        parts=[],
        facts=FACTS.model_copy(update={"total_steps": 10}),
        libraries={},
    )
    folder.write("run.json", record)
    lines = [{"step": step, "loss": 9 / step, "learningRate": 1e-5, "tokensPerSecond": 50} for step in range(1, 9)]
    text = "".join(json.dumps(line | more_in_each_line) + "\n" for line in lines)
    folder.store.write("metrics.jsonl", f'{text}{{"step": 9, "lo'.encode())
    return folder


def attempt(job, here, first, last, outcome=None):
    """With no outcome, the pod vanishes once it has written the first page."""
    (pod := here / f"pod-{job.holder.attempt}").mkdir()
    channel, folder = AgentChannel(pod, pod, os.getpid()), RunFolder(job)
    folder.take_hold()
    channel.write_report(Report(resumed_from=first or None, progress=Progress(step=last, total_steps=10, percent=0)))
    before, keeper = folder.store.info("report.html"), ReportKeeper(job, channel)
    if outcome:
        return keeper.finish(outcome)
    deadline = time.monotonic() + 30
    while folder.store.info("report.html") == before:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return None


def test_every_kind_of_interruption_is_marked_with_the_steps_that_it_cost(job_file, here, monkeypatch):
    monkeypatch.setenv("FINETUNE_SECRET_0", "private")
    monkeypatch.setattr(report_keeper, "_WAIT_OTHERWISE_SECONDS", 30)
    folder = prepared(job_file())
    attempt(job_file(attempt=1), here, 0, 2, Outcome(kind="Stopped"))
    assert "Not finished. The last attempt ended as Stopped." in Page(folder).texts
    failure = Failure(reason="Crashed", message=f"private {HOSTILE}")
    attempt(job_file(attempt=2), here, 2, 5, Outcome(kind="Failed", failure=failure))
    attempt(job_file(attempt=3), here, 4, 4)
    assert "Not finished. Training was going on when this page was written." in Page(folder).texts
    folder.write("state/position.json", Position(step=7))
    folder.write_result(Result(steps=10, train_loss=1))
    attempt(job_file(attempt=4), here, 6, 10, Outcome(kind="Succeeded"))

    page = Page(folder)
    rows = re.findall(r">(\d+)</td><td[^>]*>(\d+)</td><td[^>]*>(attempt-\d)</td><td[^>]*>(\w+):", page.source)
    assert rows == [
        ("2", "2", "attempt-1", "Stopped"),
        ("5", "4", "attempt-2", "Crashed"),
        ("7", "6", "attempt-3", "Vanished"),
    ]
    assert page.texts.count("Vanished after step 7") == page.source.count("<svg") == 3
    assert f"Crashed: *** {HOSTILE}" in page.texts
    assert "private" not in page.source + folder.store.read("state/attempts.json").decode()


def test_the_page_gives_the_speed_and_its_share_of_the_peak(job_file):
    folder = prepared(job_file(), shareOfPeak=0.4321)
    folder.write_result(Result(steps=10, train_loss=1))
    rewrite_the_report(job_file(), unless_final=True)
    texts = Page(folder).texts
    assert [texts[texts.index(name) - 1] for name in ("Tokens/s, median", "Of the peak, median")] == ["50", "43%"]


def test_an_earlier_releases_folder_gains_a_page_on_which_users_text_is_only_text(job_file):
    folder = prepared(job_file(), metrics={"reward": 0.5, HOSTILE: -2, "broken": float("nan")})
    folder.write_result(Result(steps=10, train_loss=1, samples=[Sample(prompt=HOSTILE, before="old", after="new")]))
    rewrite_the_report(job_file(), unless_final=True)
    page = Page(folder)
    assert {"Loss", "Learning rate", "Tokens per second", "reward", "old", "new", "32,000"} <= set(page.texts)
    assert page.texts.count(HOSTILE) == 2
    assert not {"broken", "Interruptions", "Of the peak, median"} & set(page.texts)
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert not page.attributes & {"src", "href"}

    written = folder.store.info("report.html")
    rewrite_the_report(job_file(), unless_final=True)
    assert folder.store.info("report.html") == written


def test_an_eval_loss_from_before_training_is_not_shown_as_a_result(job_file):
    folder = prepared(job_file())
    folder.store.write("metrics.jsonl", b'{"step": 0, "evalLoss": 7.12}\n{"step": 12, "loss": 2.56}\n')
    rewrite_the_report(job_file(), unless_final=True)
    assert "<b>7.12</b>Eval, before training<" in Page(folder).source


def test_the_page_names_a_quantized_base_a_borrowed_template_and_the_model_to_serve(job_file):
    job = job_file(lora={}, model={"uri": "/m", "quantization": "4bit"}, tokenizer={"chatTemplateFrom": "hf://a/b"})
    folder = prepared(job)
    folder.write_result(Result(steps=10, train_loss=1, also_merged=True))
    rewrite_the_report(job, unless_final=True)
    page = Page(folder)
    assert {"4bit", "hf://a/b"} <= set(page.texts)
    assert "Serve the merged model/" in page.source


@pytest.mark.parametrize(("loss", "shown"), [(0.00054971, "5.5e-4"), (0.0012345, "0.00123"), (2.1599, "2.16")])
def test_a_loss_fits_its_tile(job_file, loss, shown):
    folder = prepared(job_file(), loss=loss)
    rewrite_the_report(job_file(), unless_final=True)
    assert f"<b>{shown}</b>Loss, from {shown}<" in Page(folder).source


def test_a_finished_runs_page_has_the_losses_of_its_result_and_no_share_over_the_whole(job_file):
    folder = prepared(job_file(), loss=0.012, shareOfPeak=1.75)
    folder.write_result(Result(steps=10, train_loss=0.24, eval_loss=0.5, base_eval_loss=2))
    rewrite_the_report(job_file(), unless_final=True)
    page = Page(folder).source
    assert all(each in page for each in ("<b>0.240</b>Training loss", "<b>0.500</b>Eval loss, from 2.000"))
    assert "175%" not in page


def test_a_page_that_cannot_be_written_or_takes_forever_does_not_harm_the_run(job_file, here, monkeypatch, caplog):
    folder = prepared(job_file())
    (folder.local / "report.html").mkdir()
    attempt(job_file(), here, 0, 10, Outcome(kind="Succeeded"))
    assert "report.html was not written, which does not affect the run" in caplog.text

    monkeypatch.setattr(report_keeper, "_WAIT_OTHERWISE_SECONDS", 0.1)
    monkeypatch.setattr(LocalStore, "write", lambda *_: threading.Event().wait(20))
    began = time.monotonic()
    ReportKeeper(job_file(), AgentChannel(here, here, os.getpid())).finish(Outcome(kind="Stopped"))
    assert time.monotonic() - began < 10


def test_a_pod_that_has_lost_the_folder_writes_nothing(job_file, here):
    folder = prepared(job_file(attempt=2))
    folder.take_hold()
    before = folder.store.files("")
    ReportKeeper(job_file(attempt=1), AgentChannel(here, here, os.getpid())).finish(Outcome(kind="Succeeded"))
    assert folder.store.files("") == before


def test_in_a_bucket_the_page_is_written_and_the_logs_are_read(job_file, here, tmp_path_factory, monkeypatch):
    with servers.minio(tmp_path_factory.mktemp("minio")) as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        job = job_file(output={"uri": "s3://bucket/runs"})
        folder = prepared(job)
        folder.write_result(Result(steps=10, train_loss=1))
        attempt(job, here, 0, 10, Outcome(kind="Succeeded"))
        assert "Finished. The result is in s3://bucket/runs/run/model." in Page(folder).texts
        folder.store.write("logs/attempt-1/rank-0.log", b"one\ntwo\n")
        lines = []
        send_logs(folder, ReadLogs(tail=1), lines.append)
        assert lines == [LogLine(source="attempt-1/rank-0", text="two"), LogsEnd(lines=1)]


def test_a_long_curve_is_thinned_but_keeps_its_spike():
    points = [(step, 8 if step == 31_337 else 1) for step in range(10**5)]
    corners = LineChart("Loss", {"Loss": points}, [], 10**5).polyline(points).split()
    assert len(corners) < 1000
    assert len({corner.split(",")[1] for corner in corners}) == 2


@pytest.mark.parametrize("values", [[0.0], [2e-5, 2e-5], [-3.0, 1e30], [5e-324, 0.0]])
def test_any_curve_stays_inside_its_chart(values):
    chart = LineChart("Loss", {"Loss": list(enumerate(values))}, [], 1, height=100)
    assert all(0 <= chart.y(value) <= 100 for value in values)
