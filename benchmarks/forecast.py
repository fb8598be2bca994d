"""The plan's forecast, beside the time that the attempt then takes. Fails if a held-out setting is off by a quarter."""

import argparse
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.support.inputs import SMOL, made_rows, model_folder
from benchmarks.support.our_run import run_ours

MOST_ERROR = 0.25


@dataclass(frozen=True)
class Setting:
    model: str
    rows: int
    words: int  # in a row, on average
    lora: bool
    changes: dict = field(default_factory=dict)  # to the manifest


_RECOMPUTED, _TWO = {"compute": {"gradientCheckpointing": True}}, {"compute": {"devicesPerNode": 2}}
_EVALUATED = {"dataset": {"eval": {"rows": 16}}, "reporting": {"evalEverySteps": 2}}
FITTED = [
    Setting("llama-untied", 8, 10, True),
    Setting(SMOL, 24, 120, True),
    Setting("llama-untied", 48, 150, False),
    Setting("qwen3-gqa", 48, 200, True),
    Setting("mixtral-8-experts", 48, 200, False),
    Setting("llama-untied", 48, 150, True, _TWO | {"deepspeed": {"stage": 2}}),
]
HELD_OUT = [
    Setting(SMOL, 32, 60, False),
    Setting(SMOL, 16, 300, True, _RECOMPUTED),
    Setting("gpt2", 32, 150, True),
    Setting("llama-untied", 16, 900, True),
    Setting("llama-untied", 80, 80, True, _EVALUATED),
    Setting("qwen3-gqa", 40, 120, False, {"checkpoints": {"everySteps": 2}}),
    Setting("qwen3-gqa", 64, 100, True, _TWO),
    Setting("llama-untied", 40, 120, False, _TWO | {"deepspeed": {"stage": 3}}),
    Setting("lfm2", 64, 40, True),
    Setting("qwen3.5", 48, 40, False),
]


def errors_of(settings: list[Setting], work: Path) -> list[float]:
    errors = []
    for setting in settings:
        rows = made_rows(work / "rows.jsonl", setting.rows, setting.words)
        changes = {"training": {"globalBatchSize": 8}} | setting.changes
        changes["compute"] = {"accelerator": "cpu"} | changes.get("compute", {})
        run = run_ours(work, model_folder(setting.model, work), rows, lora={} if setting.lora else None, **changes)
        errors.append(run.plan.seconds / run.attempt_seconds - 1)
        cells = setting.model, "LoRA" if setting.lora else "full", run.facts.tokens, setting.changes or ""
        figures = f"{run.plan.seconds} | {run.attempt_seconds:.0f} | {errors[-1]:+.0%}"
        print(f"| {' | '.join(map(str, cells))} | {figures} |", flush=True)
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fitted", action="store_true", help="run the settings that the constants are fitted to")
    print("| Model | Tuning | Tokens | Changes | Forecast, s | Taken, s | Error |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as work:
        errors = errors_of(FITTED if parser.parse_args().fitted else HELD_OUT, Path(work))
    print(f"\n{len(errors)} settings, with errors from {min(errors):+.0%} to {max(errors):+.0%}.")
    sys.exit(max(map(abs, errors)) > MOST_ERROR)


if __name__ == "__main__":
    main()
