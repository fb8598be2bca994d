"""Every path of the trainer on one GPU, with small random models and no network. It ends in one table."""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.gpu_check.cases import BASE, CASES, Case, write_files
from finetune_api.quantities import GIB
from finetune_trainer.runtime.cores import usable_cores
from tests.support.environment import ROOT, isolate
from tests.support.run_folders import metrics
from tests.support.specs import manifest

_SECONDS_FOR_A_CASE = 480
_CONTEXT_BYTES = GIB  # what CUDA itself takes for a process


@dataclass(frozen=True)
class Ending:
    log: str
    lines: list[dict]  # of metrics.jsonl
    seconds: float
    failed: bool

    @property
    def losses(self) -> list[float]:
        return [line["loss"] for line in self.lines if "loss" in line]


def run(name: str, work: Path, environment: dict[str, str]) -> Ending:
    case, began, run_name = CASES[name], time.monotonic(), re.sub(r"\W+", "-", name.lower())
    path, log, folder = work / f"{run_name}.json", work / f"{run_name}.log", work / "runs" / run_name
    path.write_text(json.dumps(manifest(base=BASE, runName=run_name, **case.changes)))
    command = [sys.executable, "-m", "finetune_cli.app", "run", path]
    for stops_at in dict.fromkeys((case.stops_at, None)):
        with log.open("a") as output, subprocess.Popen(command, env=environment, stdout=output, stderr=output) as job:
            while job.poll() is None:
                is_due = stops_at and f"step {stops_at}/" in log.read_text()
                if is_due or time.monotonic() - began > _SECONDS_FOR_A_CASE:
                    job.send_signal(signal.SIGTERM)
                    job.wait()
                time.sleep(0.02 if stops_at else 0.5)
    lines = metrics(folder) if (folder / "metrics.jsonl").exists() else []
    return Ending(log.read_text(), lines, time.monotonic() - began, failed=job.returncode != 0)


@contextmanager
def leaving_free(size: float) -> Iterator[None]:
    free, _ = torch.cuda.mem_get_info()
    ballast = torch.empty(int(free - size - _CONTEXT_BYTES), dtype=torch.uint8, device="cuda")
    yield
    del ballast


def fault_of(case: Case, ending: Ending, gap: float | None) -> str | None:
    if ending.failed:
        return ending.log.strip().rpartition("\n")[2][:200]
    if gap is not None and gap > case.tolerance:
        return f"its losses are not those of {case.like}"
    if "Dropped:" in ending.log:
        return "a transform was dropped"
    if case.stops_at and "Resuming from" not in ending.log:
        return "it did not resume"
    if case.runs_out_of_memory and "is leaner" not in ending.log:
        return "it did not run out of memory"
    samples = case.changes.get("method") in ("grpo", "distill")
    return None if samples or ending.losses[-1] < ending.losses[0] else "its loss did not fall"


def print_table(endings: dict[str, Ending]) -> bool:
    print("| Path | Result | Last loss | Differs by | Seconds | Ran | Dropped |\n" + "|---" * 7 + "|")
    faults = []
    for name, ending in endings.items():
        case, other, gap = CASES[name], endings.get(CASES[name].like), None
        if other and not (other.failed or ending.failed):
            gap = max(abs(ours / theirs - 1) for ours, theirs in zip(ending.losses, other.losses, strict=True))
        faults.append(fault_of(case, ending, gap))
        ran = dict.fromkeys(re.findall(r"Training with (.*)\.", ending.log))
        dropped = dict.fromkeys(re.findall(r"(\w+) is left out.*Dropped: (.*)", ending.log))
        cells = [name, f"FAILED: {faults[-1]}" if faults[-1] else "ok"]
        cells += [f"{ending.losses[-1]:.4f}" if ending.losses else "", "" if gap is None else f"{gap:.2%}"]
        cells += [f"{ending.seconds:.0f}", ", ".join(ran), "; ".join(map(": ".join, dropped))]
        print(f"| {' | '.join(cells)} |")
    return not any(faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stand-in", action="store_true", help="use a CPU that claims to be a GPU")
    parser.add_argument("--only", default="", metavar="PATTERN", help="the paths whose names match")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the logs and run folders there")
    options, began = parser.parse_args(), time.monotonic()
    if not (options.stand_in or torch.cuda.is_available()):
        sys.exit("torch finds no GPU. To try the check itself, add ARGS=--stand-in.")
    paths = ["tests/support/cuda_stand_in"] * options.stand_in + ["crds", "operator", "trainer_image"]
    names = [name for name in CASES if re.search(options.only, name)]
    names = [name for name in names if not (options.stand_in and "./long.jsonl" in str(CASES[name].changes))]
    with tempfile.TemporaryDirectory() as scratch:
        (work := (options.keep or Path(scratch)).absolute()).mkdir(exist_ok=True)
        isolate(work / "home")
        write_files(work)
        search = os.pathsep.join([*(str(ROOT / each) for each in paths), os.environ.get("PYTHONPATH", "")])
        environment = os.environ | {"PYTHONPATH": search, "OMP_NUM_THREADS": "1"}
        together = [name for name in names if not CASES[name].runs_out_of_memory]
        with ThreadPoolExecutor(max(2, min(16, usable_cores()))) as pool:
            endings = dict(zip(together, pool.map(lambda name: run(name, work, environment), together), strict=True))
        for name in names:
            if CASES[name].runs_out_of_memory and (roomy := endings.get(CASES[name].like)) and not roomy.failed:
                with leaving_free(0.6 * roomy.lines[-1]["peakMemoryBytes"]):
                    endings[name] = run(name, work, environment)
    device = "A CPU that claims to be a GPU" if options.stand_in else torch.cuda.get_device_name()
    print(f"{device}, with torch {torch.__version__}, in {time.monotonic() - began:.0f} s.\n")
    sys.exit(not print_table(endings))


if __name__ == "__main__":
    main()
