"""What splitting a row saves, and what it costs that a checkpoint resumes on any layout."""

import argparse
import io
import shutil
import statistics
import subprocess
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.support.inputs import made_rows, model_folder
from benchmarks.support.our_run import run_ours, train
from finetune_api.quantities import GIB
from tests.support.environment import ROOT
from tests.support.run_folders import checkpoint_steps
from tests.support.tiny_model import WORDS, write_jsonl

MODEL = "llama-untied"
FIRST_RELEASE = "0442857"


def _layout(stage: int, devices: int, **compute: object) -> dict[str, dict]:
    compute |= {"accelerator": "cpu", "devicesPerNode": devices, "microBatchSize": 1, "gradientCheckpointing": False}
    return {"compute": compute, "deepspeed": {"stage": stage}}


def split_rows(work: Path) -> None:
    """A rank's activations are its peak with one long row, less its peak with a row of a few tokens."""
    print("| Ranks that share the row | Tokens | Activations, GiB | Times fewer | Estimated peak, GiB | Measured |")
    print("|---" * 6 + "|")
    sizes = []
    for ranks in (1, 2, 4):
        settings = _layout(0, ranks, sequenceParallel=ranks) | {"lora": {}, "dataset": {"maxLength": 4096}}
        peaks = []
        for words in (8, 4000):
            row = {"text": " ".join((list(WORDS) * words)[:words])}
            rows = write_jsonl(work / "rows.jsonl", [row])
            run = run_ours(work, model_folder(MODEL, work), rows, training={"globalBatchSize": 1}, **settings)
            peaks.append(run.metrics[-1]["peakMemoryBytes"] / GIB)
        sizes.append(peaks[1] - peaks[0])
        print(
            f"| {ranks} | {run.facts.longest_row} | {sizes[-1]:.2f} | {sizes[0] / sizes[-1]:.2f} "
            f"| {run.plan.device_memory_bytes / GIB:.2f} | {peaks[1]:.2f} |",
            flush=True,
        )


def saving(work: Path) -> None:
    """From the creation of a checkpoint's folder until its commit.json is written."""
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "crds", "operator", "trainer_image"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(work / "released", filter="data")
    rows = made_rows(work / "rows.jsonl", 14, 20)
    settings = {"training": {"globalBatchSize": 2}, "checkpoints": {"everySteps": 1, "keep": 9}}
    print("| Stage x devices | The first release's save, s | Ours | Ratio |\n" + "|---" * 4 + "|")
    for stage, devices in ((0, 1), (3, 2)):
        medians = []
        for source in (work / "released", ROOT):
            folder = train(work, model_folder(MODEL, work), rows, source, **settings, **_layout(stage, devices))
            medians.append(statistics.median(map(_seconds_to_save, folder.glob("checkpoints/step-*"))))
            shutil.rmtree(folder)
        print(f"| {stage} x {devices} | {medians[0]:.2f} | {medians[1]:.2f} | {medians[1] / medians[0]:.2f} |")


def _seconds_to_save(checkpoint: Path) -> float:
    created = float(subprocess.check_output(["stat", "--format=%.9W", checkpoint]))  # Python cannot ask Linux for it
    return (checkpoint / "commit.json").stat().st_mtime - created


def moving(work: Path) -> None:
    """The second of two steps under ZeRO-3 on two ranks, after a first step on each of three layouts."""
    rows, model = made_rows(work / "rows.jsonl", 12, 20), model_folder(MODEL, work)
    settings = {"training": {"globalBatchSize": 6}, "checkpoints": {"everySteps": 1}}
    print("| Saved at stage x devices | The largest rank's peak under ZeRO-3 on 2, GiB |\n|---|---|")
    for stage, devices in ((3, 2), (0, 1), (2, 3)):
        folder = train(work, model, rows, **settings, **_layout(stage, devices))
        assert checkpoint_steps(folder) == [1, 2]
        (folder / "result.json").unlink()
        for name in ("model", "checkpoints/step-2"):
            shutil.rmtree(folder / name)
        with ThreadPoolExecutor(1) as thread:
            resumed, peak = thread.submit(train, work, model, rows, **settings, **_layout(3, 2)), 0
            while not resumed.done():
                peak = max(peak, _largest_private_bytes())
                time.sleep(0.02)
        shutil.rmtree(resumed.result())
        print(f"| {stage} x {devices} | {peak / GIB:.2f} |", flush=True)


def _largest_private_bytes() -> int:
    """Without mapped files, whose pages the kernel takes back at need."""
    largest = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            largest = max(largest, memory.rss - memory.shared)
    return largest


def main() -> None:
    parts = {each.__name__: each for each in (split_rows, saving, moving)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    with tempfile.TemporaryDirectory() as work:
        for name in parser.parse_args().only:
            parts[name](Path(work))
            print(flush=True)


if __name__ == "__main__":
    main()
