"""The seconds that a user waits for each command and for the package, beside the last release in the same run."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.support.inputs import SMOL, gsm8k_rows, made_rows, model_folder
from tests.support.environment import ROOT
from tests.support.specs import manifest

RELEASE, ROWS, REPEATS = "49c03b8", 128, 3
_COMMAND = ["-m", "finetune_cli.app"]
_COMMANDS = {
    "data": [*_COMMAND, "data", "job.json", "-n", "1"],
    "plan": [*_COMMAND, "plan", "job.json"],
    "chat -p": [*_COMMAND, "chat", "runs/run", "-p", "What is 2 + 2?", "--max-new-tokens", "16"],
}


def seconds_of(source: Path, folder: Path, arguments: list[str]) -> float:
    packages = os.pathsep.join(str(source / each) for each in ("crds", "operator", "trainer_image"))
    command, began = [sys.executable, *arguments], time.time()
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": packages}, check=True, capture_output=True)
    return time.time() - began


def timings(source: Path, folder: Path, rows: Path) -> dict[str, float]:
    """A run of one step comes first. Its phases are told by the times of the files that end them."""
    folder.mkdir()
    spec = {
        "model": {"uri": str(model_folder(SMOL, folder))},
        "dataset": {"uri": str(rows)},
        "lora": {},
        "training": {"maxSteps": 1, "globalBatchSize": 2},
        "compute": {"accelerator": "cpu"},
        "output": {"uri": "./runs", "merge": True},
    }
    (folder / "job.json").write_text(json.dumps(manifest(base=spec, runName="run")))
    seconds_of(source, folder, _COMMANDS["plan"])  # so that Python has compiled the sources
    began = time.time()
    ended = began + seconds_of(source, folder, ["-c", "import finetune; finetune.run('job.json')"])
    prepared, trained = ((folder / "runs/run" / each).stat().st_mtime for each in ("run.json", "metrics.jsonl"))
    found = {"prepare": prepared - began, "saving, merging and publishing": ended - trained}
    found["finetune.run() of one step"] = ended - began
    for name, arguments in _COMMANDS.items():
        found[name] = statistics.median(seconds_of(source, folder, arguments) for _ in range(REPEATS))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help=f"so many made-up rows, in place of {ROWS} of GSM8K")
    count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (released := work / "released").mkdir()
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
        subprocess.run(["tar", "-x", "-C", released], input=archive, check=True)
        rows = made_rows(work / "rows.jsonl", count, 100) if count else gsm8k_rows(work / "rows.jsonl", ROWS)
        before, now = timings(released, work / "before", rows), timings(ROOT, work / "now", rows)
    print(f"| Waiting for | {RELEASE}, s | Now, s | Speed-up |\n|---|---|---|---|")
    for name, seconds in now.items():
        print(f"| {name} | {before[name]:.1f} | {seconds:.1f} | {before[name] / seconds:.1f} |")


if __name__ == "__main__":
    main()
