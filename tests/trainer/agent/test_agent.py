import json
import os
import subprocess
import sys
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from finetune_api.status.reports import MAX_OUTCOME_BYTES, AgentState, Outcome, Progress, Report, Result, Sample
from finetune_trainer.agent.logs import Logs
from finetune_trainer.agent.processes import ranks_of
from finetune_trainer.agent.server import serve
from finetune_trainer.agent.stalls import waits_for_others
from finetune_trainer.agent.supervisor import Supervisor
from finetune_trainer.agent.termination import termination_message
from finetune_trainer.process.diagnosis import failure_of
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.redaction import SecretFilter
from tests.operator.model_cluster import FACTS

PROGRESS = Progress(
    **dict.fromkeys(("step", "totalSteps", "peakMemoryBytes", "remainingSeconds"), 10**11),
    **dict.fromkeys(("epoch", "loss", "evalLoss", "learningRate", "gradNorm", "tokensPerSecond"), 1e-5 / 3),
    percent=100,
    updateTime="2026-01-01T00:00:00Z",
)
REPORT = Report(progress=PROGRESS, latest_checkpoint=10**6, best_checkpoint=10**6, best_eval_loss=1 / 3)
# The fixed parts of errors, as torch, NCCL, Gloo and Habana's bridge word them.
TEXTS = {
    "CUDA out of memory. Tried to allocate 112.00 MiB. GPU 0 has a total capacity of 79.15 GiB": "DeviceOutOfMemory",
    "CUDA error: out of memory\nreturn tensor.pin_memory()": "PodOutOfMemory",
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`": "DeviceOutOfMemory",
    "NCCL error: unhandled cuda error\nLast error:\nCuda failure 2 'out of memory'": "DeviceOutOfMemory",
    "[Rank:0] FATAL ERROR :: MODULE:PT_DEVMEM Allocation failed for size::234881024 (224)MB": "DeviceOutOfMemory",
    "DefaultCPUAllocator: can't allocate memory: you tried to allocate 9663676416 bytes.": "PodOutOfMemory",
    "The NVIDIA driver on your system is too old (found version 11040).": "DeviceUnavailable",
    "CUDA error: no kernel image is available for execution on the device": "DeviceUnavailable",
    "synStatus=8 [Device not found] Device acquire failed.": "DeviceUnavailable",
    "CUDA error: uncorrectable ECC error encountered": "DeviceError",
    "NCCL error: remote process exited or there was a network error\nncclRemoteError: A call failed": "PeerLost",
    "[gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.244.2.7]:41235": "PeerLost",
    "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8, OpType=ALLREDUCE)": "CommunicationError",
    "ncclSystemError: System call (e.g. socket, malloc) or external library call failed": "CommunicationError",
    "Collective call returned error": "CommunicationError",
    "[enforce fail at inline_container.cc:603] . unexpected pos 704 vs 598": "DiskFull",
    "Error while serializing: I/O error: No space left on device (os error 28)": "DiskFull",
    "CUDA error: device-side assert triggered": "Crashed",
    "a half emoji \ud83d": "Crashed",
}


@pytest.mark.parametrize(("text", "reason"), TEXTS.items(), ids=range(len(TEXTS)))
def test_an_errors_reason_is_told_from_its_text(text, reason):
    assert failure_of(RuntimeError(text), rank=3).reason == reason


@pytest.mark.parametrize("text", ["word ", "\U0001f600", "\x01"])
def test_any_outcome_fits_a_termination_message_and_stays_readable(text):
    long = (text * 2048)[:2048]
    result = Result(steps=1, train_loss=1 / 3, samples=[Sample(prompt=long, before=long, after=long)] * 16)
    failure = {"reason": "Crashed", "message": long, "logTail": long}
    for outcome in (
        Outcome(kind="Succeeded", result=result, report=REPORT, facts=FACTS),
        Outcome(kind="Failed", failure=failure, report=REPORT),
    ):
        message = termination_message(outcome.to_json())
        assert len(message.encode()) <= MAX_OUTCOME_BYTES
        assert Outcome.model_validate_json(message).report == REPORT


def test_a_secret_is_blanked_out_when_it_is_quoted_escaped_or_written_in_two_parts(tmp_path, capsys):
    channel = AgentChannel(tmp_path, tmp_path, os.getpid())
    logs = Logs(channel, SecretFilter({"FINETUNE_SECRET_0": 'pass/"word"\nsecond-line\n', "FINETUNE_SECRET_1": "1"}))
    logs.keep_in(tmp_path / "kept")
    for part in ('1 pass/\\"word\\" pass%2F%22word%22\nsecond', "-line\n"):
        with channel.log("rank-0").open("a") as log:
            log.write(part)
        logs.pump()
    assert (tmp_path / "kept/rank-0.log").read_text() == "1 *** ***\n***\n"
    assert capsys.readouterr().out == "[rank-0] 1 *** ***\n[rank-0] ***\n"


def test_a_row_that_a_child_logs_cannot_drive_the_terminal(tmp_path, capsys):
    channel = AgentChannel(tmp_path, tmp_path, os.getpid())
    channel.log("publish").write_text("bad row \x1b]0;title\x07\n")
    Logs(channel, SecretFilter({})).pump()
    assert capsys.readouterr().out == "[publish] bad row \\x1b]0;title\\x07\n"


def test_the_agent_serves_its_progress_to_prometheus():
    server = serve(0, lambda: AgentState(holder="h", report=REPORT))
    try:
        text = urllib.request.urlopen(f"http://localhost:{server.server_port}/metrics").read().decode()
    finally:
        server.shutdown()
    gauges = {family.name: family.samples[0].value for family in text_string_to_metric_families(text)}
    assert (gauges["finetune_trainer_step"], gauges["finetune_trainer_loss"]) == (PROGRESS.step, PROGRESS.loss)


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        ("channel.beat()", None),
        ("(channel.folder / 'download').open('ab').write(bytes(20_000))", None),
        ("print('still waiting')", "Stalled"),
    ],
    ids=["slow tokenizing", "slow download", "only talk"],
)
def test_slow_work_is_not_taken_for_a_stall(tmp_path, job_file, work, reason):
    program = f"""
import time
from finetune_api.status.reports import Outcome
from finetune_trainer.process.child import run_as_child
def work(channel):
    for _ in range({600 if reason else 50}):
        {work}
        time.sleep(0.1)
    return Outcome(kind="Prepared")
run_as_child("prepare", work)
"""
    (tmp_path / "stall-seconds").write_text("3")
    channel = AgentChannel(tmp_path, tmp_path, os.getpid())
    outcome = Supervisor(job_file(), channel, Logs(channel, SecretFilter({})), 0).run("prepare", ["-c", program])
    assert (outcome.failure and outcome.failure.reason) == reason


def test_a_silent_peer_is_blamed_wherever_this_pods_process_stands(tmp_path, job_file, monkeypatch):
    program = """
import time
from finetune_trainer.process.child import run_as_child
run_as_child("prepare", lambda channel: time.sleep(60))
"""
    monkeypatch.setattr("finetune_trainer.agent.supervisor.ask_peers", lambda hosts, holder: [None])
    (tmp_path / "stall-seconds").write_text("1")
    channel, job = AgentChannel(tmp_path, tmp_path, os.getpid()), job_file()
    job = job.model_copy(update={"peers": ["here-0.job", "there-1.job"]})
    outcome = Supervisor(job, channel, Logs(channel, SecretFilter({})), 0).run("prepare", ["-c", program])
    assert outcome.failure.reason == "PeerLost"
    assert "Pod there-1 has stopped answering" in outcome.failure.message


@pytest.mark.parametrize(
    ("file", "waits"),
    [
        ("torch/distributed/distributed_c10d.py", True),
        ("deepspeed/runtime/zero/partition_parameters.py", True),
        ("transformers_modules/own/modeling.py", False),
    ],
)
def test_the_innermost_frame_tells_whether_a_rank_waits_for_others(file, waits):
    stack = f'Thread 0x1:\n  File "/lib/{file}", line 1 in wait\n  File "/lib/deepspeed/comm/comm.py", line 2 in call'
    assert waits_for_others(stack) == waits


def test_a_restarted_agent_reports_the_same_outcome_again_and_does_nothing_else(tmp_path, job_file):
    (tmp_path / "job.json").write_text(json.dumps(job_file().to_json()))
    messages = []
    for number in range(2):
        log = tmp_path / f"message-{number}"
        options = [f"--config={tmp_path}", f"--state={tmp_path}", f"--termination-log={log}"]
        assert subprocess.run([sys.executable, "-m", "finetune_trainer.agent", "train", *options]).returncode == 1
        messages.append(log.read_text())
        (tmp_path / "job.json").unlink(missing_ok=True)
    assert messages[0] == messages[1]
    assert "lacks what prepare wrote" in messages[0]


def test_an_agent_that_hangs_on_its_volume_ends_and_says_where(here, job_file):
    (here / "job.json").write_text(json.dumps(job_file().to_json()))
    (here / "stall-seconds").write_text("1")
    (here / "runs/run").mkdir(parents=True)
    os.mkfifo(here / "runs/run/run.json")  # reading it never ends
    program = "from finetune_trainer.agent import __main__, watchdog; watchdog._GRACE_SECONDS = 1; __main__.main()"
    options = [f"--config={here}", f"--state={here}", f"--termination-log={here / 'message'}"]
    assert subprocess.run([sys.executable, "-c", program, "train", *options], timeout=60).returncode == 1
    failure = Outcome.model_validate_json((here / "message").read_bytes()).failure
    assert failure.reason == "Stalled"
    assert "read_bytes" in failure.log_tail


def test_a_pod_prints_its_error_once(here, job_file):
    (here / "job.json").write_text(json.dumps(job_file(cache={"uri": "./train.jsonl/cache"}).to_json()))
    (here / "stall-seconds").write_text("60")
    options = [f"--config={here}", f"--state={here}", f"--termination-log={here / 'message'}", "--port=0"]
    pod = subprocess.run([sys.executable, "-m", "finetune_trainer.agent", "prepare", *options], capture_output=True)
    failure = Outcome.model_validate_json((here / "message").read_bytes()).failure
    assert (failure.reason, failure.log_tail) == ("OutputNotWritable", None)
    assert (pod.stdout + pod.stderr).decode().count(failure.message) == 1


def test_there_is_one_process_a_device_whatever_the_cpu_count(job_file):
    job = job_file(compute={"accelerator": "gaudi", "devicesPerNode": 8, "cpu": 96})
    job.peers = ["job-0.job", "job-1.job"]
    ranks = ranks_of(job, 1, "training")
    assert list(ranks) == [f"rank-{number}" for number in range(8, 16)]
    assert [ranks["rank-10"][name] for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")] == ["10", "2", "16"]
