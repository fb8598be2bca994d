"""The settings that a job with no `training` gets for a small data set, against the best of a sweep of four.

Each run is a whole `finetune run` with LoRA, whose CPU time is taken. `finetune.evaluate` then scores it on other rows,
by the share of answers that are exactly right. It fails if the default is over 5 points behind, or takes over twice as
long.
"""

import argparse
import json
import resource
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import finetune
from benchmarks.support.small_tasks import Row, SmallTask, small_tasks

SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
CASES = [("commands", SMALL), ("trips", SMALL), ("dates", SMALL), ("commands", LARGER)]
SWEEP = [{"epochs": epochs, "globalBatchSize": 8, "learningRate": rate} for epochs in (3, 5) for rate in (3e-4, 1e-3)]
MOST_POINTS_BEHIND, MOST_TIMES_AS_LONG = 5, 2


@dataclass(frozen=True)
class Trial:
    settings: str
    points: float
    seconds: float


def write_rows(path: Path, rows: list[Row]) -> Path:
    path.write_text("".join(json.dumps({"prompt": prompt, "completion": answer}) + "\n" for prompt, answer in rows))
    return path


def cpu_seconds() -> float:
    """Of all processes that this one has started. Unlike the clock, it hardly depends on what else the machine does."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def trial(task: SmallTask, model: str, training: dict[str, float]) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        spec = {
            "model": {"uri": f"hf://{model}"},
            "dataset": {"uri": str(write_rows(work / "train.jsonl", task.trained)), "systemPrompt": task.instruction},
            "lora": {},
            "training": training,
            "compute": {"accelerator": "cpu"},
            "runName": "run",
            "output": {"uri": folder},
        }
        began = cpu_seconds()
        finetune.run(spec, name="defaults", check=False)
        seconds = cpu_seconds() - began
        scored = write_rows(work / "scored.jsonl", task.scored)
        scores = finetune.evaluate(work / "run", scored, scorers=["exactMatch"], only_tuned=True).scores
        used = json.loads((work / "run/run.json").read_text())["resolved"]["training"]
    settings = f"{used['epochs']:g} x {used['globalBatchSize']} at {used['learningRate']:g}"
    print(f"{task.name}: {settings}: {scores[0].tuned:.2f} in {seconds:.0f} s", file=sys.stderr, flush=True)
    return Trial(settings, 100 * scores[0].tuned, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=int, nargs="+", default=range(len(CASES)), help="the numbers of the cases")
    options, has_failed = parser.parse_args(), False
    print("| Task | Rows | Model | Default | Right | Best of the sweep | Right | Worst | Time, against the best's |")
    print("|---|---|---|---|---|---|---|---|---|")
    for name, model in (CASES[number] for number in options.only):
        task = small_tasks()[name]
        default, *sweep = (trial(task, model, each) for each in ({}, *SWEEP))
        best = max(sweep, key=lambda each: (each.points, -each.seconds))
        ratio, worst = default.seconds / best.seconds, min(each.points for each in sweep)
        cells = [name, len(task.trained), model.split("-")[1], default.settings, f"{default.points:.0f}%"]
        cells += [best.settings, f"{best.points:.0f}%", f"{worst:.0f}%", f"{ratio:.2f}"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        has_failed |= default.points < best.points - MOST_POINTS_BEHIND or ratio > MOST_TIMES_AS_LONG
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
