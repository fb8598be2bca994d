"""Each method and an evaluation on rows that share their start, beside TRL as tuned by hand and `generate`.

It fails if a loss, a gradient's norm or an answer differs from the peer's.
"""

import argparse
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.defaults import LARGER
from benchmarks.support import trl_by_hand
from benchmarks.support.inputs import SMOL, gsm8k_rows, model_folder
from benchmarks.support.our_run import run_ours, train
from benchmarks.support.peers import KEPT_HEAP
from benchmarks.support.trl_by_hand import ANSWER_TOKENS, BATCH, COMPLETION_TOKENS, LEARNING_RATE, TEACHER
from finetune_trainer.data.schedule import Schedule
from tests.support.environment import real_model
from tests.support.preferences import before_trls_shuffle
from tests.support.tiny_model import write_jsonl

STEPS, ANSWERED_ROWS = 4, 64
AIMS = {"sft": 5, "dpo": 5, "kto": 2, "grpo": 3, "distill": 2, "answers": 3}
# Ours scores each row's two sequences before the steps. With LoRA, that is so much of a step at most.
_REFERENCES_SHARE = {"dpo": 1 / 2, "kto": 2 / 3}
_ON_A_CPU = {"compute": {"accelerator": "cpu"}}

Result = tuple[float, list]  # the seconds, and what the peer must agree with


def turn(role: str, content: str) -> list[dict]:
    return [{"role": role, "content": content}]


def rows_for(work: str, folder: Path) -> list[dict]:
    """GSM8K's questions with their final numbers. Two further rows are the worked examples of a system prompt."""
    count = {"grpo": STEPS, "answers": ANSWERED_ROWS}.get(work, STEPS * BATCH)
    *asked, first, second = map(json.loads, gsm8k_rows(folder / "gsm8k.jsonl", count + 2).read_text().splitlines())
    examples = "\n\n".join(f"Question: {each['prompt']}\nAnswer: {each['completion']}" for each in (first, second))
    system = turn("system", f"Solve the problem, as in these examples.\n\n{examples}") * (work in ("sft", "answers"))

    def row(number: int, each: dict) -> dict:
        right, wrong = (turn("assistant", f"The answer is {each['completion'].split()[-1]}{end}.") for end in ("", "0"))
        rated = {"completion": wrong if number % 2 else right, "label": not number % 2}
        answers = {"dpo": {"chosen": right, "rejected": wrong}, "kto": rated, "grpo": {}, "distill": {}}
        return {"prompt": system + turn("user", each["prompt"])} | answers.get(work, {"completion": right})

    return [row(*each) for each in enumerate(asked)]


def our_steps(method: str, model: Path, rows: Path, folder: Path) -> Result:
    (folder / "reward.py").write_text(inspect.getsource(trl_by_hand.digits))
    reward = {"uri": str(folder / "reward.py"), "function": "digits"}
    grpo = {"rewards": [reward], "numGenerations": BATCH, "maxCompletionLength": COMPLETION_TOKENS}
    training = {"globalBatchSize": BATCH, "maxSteps": STEPS, "learningRate": LEARNING_RATE, "scheduler": "constant"}
    changes = {"method": method, "lora": {}, "training": training, "grpo": grpo if method == "grpo" else None}
    if method == "distill":
        (folder / TEACHER).symlink_to(real_model(LARGER))
        changes["distill"] = {"teacher": {"uri": str(folder / TEACHER)}, "maxCompletionLength": COMPLETION_TOKENS}
    run = run_ours(folder, model, rows, **changes, **_ON_A_CPU)
    lines, schedule = run.metrics, Schedule(len(run.lengths), len(run.lengths) // STEPS, seed=42)
    tokens = [sum(run.lengths[row] for row in schedule.rows_of(line["step"])) for line in lines]
    if method in ("grpo", "distill"):
        copies, lengths = BATCH if method == "grpo" else 1, (line["metrics"]["completionLength"] for line in lines)
        tokens = [copies * each + BATCH * length for each, length in zip(tokens, lengths, strict=True)]
    # Each line of metrics has the rate of all steps so far.
    seconds = (sum(tokens) / lines[-1]["tokensPerSecond"] - tokens[0] / lines[0]["tokensPerSecond"]) / (STEPS - 1)
    values = [line["gradNorm" if method == "grpo" else "loss"] for line in lines]
    return seconds * (1 + _REFERENCES_SHARE.get(method, 0)), values


def our_answers(model: Path, rows: Path, folder: Path) -> Result:
    """The base model's, in the evaluation of a run of one step."""
    trained = write_jsonl(folder / "trained.jsonl", [{"prompt": "Say one.", "completion": "One."}])
    evaluation = {"scorers": [{"type": "number"}], "maxNewTokens": ANSWER_TOKENS, "prompted": {"examples": 0}}
    changes = {"dataset": {"eval": {"uri": str(rows)}}, "lora": {}, "training": {"maxSteps": 1}}
    run = train(folder, model, trained, **changes, evaluation=evaluation, **_ON_A_CPU)
    log = (run / "logs/attempt-1/rank-0.log").read_text()
    answered = sorted(map(json.loads, (run / "evaluation.jsonl").read_text().splitlines()), key=lambda row: row["line"])
    shutil.rmtree(run)
    return float(re.findall(r"The base model gave \d+ answers in ([0-9.]+) s", log)[0]), [
        row["base"] for row in answered
    ]


def the_peers(work: str, model: Path, rows: list[dict], folder: Path) -> Result:
    if work != "answers":
        schedule = Schedule(len(rows), len(rows) // STEPS, seed=42)
        rows = [rows[row] for step in range(STEPS) for row in schedule.rows_of(step + 1)]
    rows = before_trls_shuffle(rows) if work == "kto" else rows
    command = [sys.executable, trl_by_hand.__file__, work, model, write_jsonl(folder / "in-order.jsonl", rows)]
    printed = subprocess.check_output(command, cwd=folder, env=os.environ | KEPT_HEAP, stderr=subprocess.DEVNULL)
    found = json.loads(printed.splitlines()[-1])
    return found["seconds"], found["values"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=AIMS, default=list(AIMS))
    works, has_failed = parser.parse_args().only, False
    print("| Work | The peer, s | Ours, s | Speed-up | Aim | Largest difference |\n|---|---|---|---|---|---|")
    for work in works:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            model, rows = model_folder(SMOL, folder), rows_for(work, folder)
            file = write_jsonl(folder / "rows.jsonl", rows)
            ours, found = (
                our_answers(model, file, folder) if work == "answers" else our_steps(work, model, file, folder)
            )
            theirs, wanted = the_peers(work, model, rows, folder)
        pairs = list(zip(found, wanted, strict=True))
        gap = sum(a != b for a, b in pairs) if work == "answers" else max(abs(a / b - 1) for a, b in pairs)
        print(f"| {work} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.1f} | {AIMS[work]} | {gap:.1g} |", flush=True)
        has_failed |= gap > 1e-3
    sys.exit(has_failed and "The results differ.")


if __name__ == "__main__":
    main()
