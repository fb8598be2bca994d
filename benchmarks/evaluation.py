"""An evaluation of 256 rows, beside plain `generate` on one row at a time. Fails if it is not five times as fast."""

import itertools
import json
import re
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.support.inputs import SMOL, model_folder
from benchmarks.support.our_run import train
from tests.support.environment import public_data
from tests.support.tiny_model import write_jsonl

ROWS, NEW_TOKENS, LEAST_RATIO = 256, 96, 5


def main() -> None:
    from tests.support.evaluating import plain_answers

    with tempfile.TemporaryDirectory() as name, public_data("gsm8k-train-1000.jsonl").open() as lines:
        work = Path(name)
        model, rows = model_folder(SMOL, work), list(map(json.loads, itertools.islice(lines, ROWS + 2)))
        run = train(
            work,
            model,
            write_jsonl(work / "rows.jsonl", rows),
            dataset={"eval": {"rows": ROWS}},
            training={"maxSteps": 1},
            compute={"accelerator": "cpu"},
            evaluation={"maxNewTokens": NEW_TOKENS},
        )
        log = (run / "logs/attempt-1/rank-0.log").read_text()
        ours = float(re.findall(r"The base model gave 256 answers in ([0-9.]+) s", log)[0])
        answered = [json.loads(line) for line in (run / "evaluation.jsonl").read_text().splitlines()]
        began = time.monotonic()
        plain = plain_answers(model, [row["prompt"] for row in answered], NEW_TOKENS, dtype="float32")
        theirs = time.monotonic() - began
    same = sum(row["base"] == text for row, text in zip(answered, plain, strict=True))
    print(f"One at a time: {theirs:.0f} s. Ours: {ours:.0f} s, {theirs / ours:.1f} times as fast.")
    print(f"{same} of the {ROWS} answers are the same.")
    sys.exit(theirs / ours < LEAST_RATIO)


if __name__ == "__main__":
    main()
