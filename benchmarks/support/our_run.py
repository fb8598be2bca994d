"""A job through `finetune run`, as a user would start it, and what its run folder says."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from finetune_api.status.facts import Facts
from finetune_api.status.plan import Plan
from tests.support.environment import ROOT
from tests.support.specs import manifest


@dataclass(frozen=True)
class Run:
    spec: dict
    facts: Facts
    plan: Plan
    metrics: list[dict]
    lengths: list[int]  # of the rows, in tokens
    seconds: float  # of the whole command
    attempt_seconds: float  # from the end of prepare to the end of the command


def train(work: Path, model: Path, rows: Path, /, source: Path = ROOT, **changes: object) -> Path:
    """With the code in `source`. Returns the run folder, which a later call resumes."""
    base = {"model": {"uri": str(model)}, "dataset": {"uri": str(rows)}, "output": {"uri": str(work / "runs")}}
    body = manifest(base=base | {"reporting": {"everySteps": 1}}, runName="bench", **changes)
    (work / "job.json").write_text(json.dumps(body))
    ours = [str(source / each) for each in ("crds", "operator", "trainer_image")]
    packages = os.pathsep.join([*ours, *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-m", "finetune_cli.app", "run", work / "job.json"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": packages}, capture_output=True, text=True)
    if done.returncode and "GateFailed: " not in done.stderr:  # a few steps on random weights may well ruin a run
        raise RuntimeError(done.stderr[-3000:])
    return work / "runs/bench"


def run_ours(work: Path, model: Path, rows: Path, /, **changes: object) -> Run:
    from finetune_trainer.data.tokens.token_files import TRAIN_FILE, row_lengths

    try:
        began = time.time()
        folder = train(work, model, rows, ROOT, **changes)
        ended = time.time()
        return Run(
            spec=json.loads((work / "job.json").read_text())["spec"],
            facts=Facts.model_validate(json.loads((folder / "run.json").read_text())["facts"]),
            plan=Plan.model_validate_json((folder / "state/plan.json").read_text()),
            metrics=[json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()],
            lengths=row_lengths(folder / "prepared" / TRAIN_FILE).tolist(),
            seconds=ended - began,
            attempt_seconds=ended - (folder / "run.json").stat().st_mtime,
        )
    finally:
        shutil.rmtree(work / "runs/bench", ignore_errors=True)
