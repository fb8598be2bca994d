"""Useful tokens a second: a manifest with no tuning fields, beside `trl sft` by default and as tuned by hand.

All see the same rows in the same steps, at one precision. Padding is not counted, and the first step is not timed.
It fails if any loss differs. On a virtual machine, a row is only as good as the share of CPU time that the host took
away meanwhile is small, so each row gives that too.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.support.inputs import SMOL, gsm8k_rows, made_rows, model_folder
from benchmarks.support.our_run import Run, run_ours
from benchmarks.support.peers import Peer, Timing, run_peer
from finetune_api.catalog.cards import card_named
from finetune_api.quantities import GIB
from finetune_api.status.facts import operations_per_token
from finetune_trainer.data.schedule import Schedule
from tests.support.tiny_model import write_jsonl

_KEPT = ("--activation_checkpointing", "false")
_WITH_LIGER = (*_KEPT, "--use_liger_kernel", "--padding_free")
_DEFAULTS = Peer("TRL's defaults", 8)
_ON_A_CPU = (
    Peer("TRL, 1 row, no recomputation", 1, _KEPT),
    Peer("TRL, 2 rows, padding-free, no recomputation", 2, (*_KEPT, "--padding_free")),
)


@dataclass(frozen=True)
class Contest:
    model: str
    lora: bool
    batch: int
    steps: int
    by_hand: tuple[Peer, ...]


def _on_a_gpu(model: str, *, lora: bool, steps: int, rows: int) -> Contest:
    peers = [Peer("TRL with Liger, padding-free", rows, (*_WITH_LIGER, *("--dtype", "bfloat16") * lora))]
    if lora and (python := os.environ.get("UNSLOTH_PYTHON")):
        peers.append(Peer("Unsloth", rows, ("--unsloth", "--gradient_checkpointing", "false"), python))
    return Contest(model, lora, 32, steps, tuple(peers))


CONTESTS = {
    "cpu": [Contest(SMOL, True, 8, 12, _ON_A_CPU), Contest(SMOL, False, 8, 4, _ON_A_CPU)],
    "nvidia": [
        *(_on_a_gpu("Llama-3.2-1B", lora=lora, steps=12, rows=16) for lora in (True, False)),
        *(_on_a_gpu("Llama-3.1-8B", lora=lora, steps=8, rows=4) for lora in (True, False)),
    ],
}


@contextmanager
def noting_theft(stolen: list[float]) -> Iterator[None]:
    psutil.cpu_times_percent()
    yield
    stolen.append(getattr(psutil.cpu_times_percent(), "steal", 0))


def hold(contest: Contest, accelerator: str, work: Path, rates: dict[str, float]) -> bool:
    """Prints the contest's rows, and returns whether the losses were equal."""
    model, count, path = model_folder(contest.model, work), contest.batch * contest.steps, work / "rows.jsonl"
    rows = gsm8k_rows(path, count) if accelerator == "cpu" else made_rows(path, count, 500)
    schedule = Schedule(count, contest.batch, seed=42)
    steps = [schedule.rows_of(step + 1) for step in range(contest.steps)]
    _write_in_order(rows, [row for step in steps for row in step], work / "in-order")

    stolen: list[float] = []
    on_cpu = accelerator == "cpu"

    @noting_theft(stolen)
    def ours(**compute: object) -> Run:
        changes = {"training": {"globalBatchSize": contest.batch}, "compute": {"accelerator": accelerator, **compute}}
        return run_ours(work, model, rows, lora={} if contest.lora else None, **changes)

    runs = {"ours": ours()} | ({"ours, compile: true": ours(compile=True)} if accelerator == "nvidia" else {})
    first, *later = (sum(runs["ours"].lengths[row] for row in step) for step in steps)
    timings: dict[str, Timing | None] = {}
    for title, run in runs.items():  # each line of metrics has the rate of all steps so far
        seconds = (first + sum(later)) / run.metrics[-1]["tokensPerSecond"] - first / run.metrics[0]["tokensPerSecond"]
        peak = None if on_cpu else run.metrics[-1]["peakMemoryBytes"]
        timing = Timing(seconds, run.seconds, [line["loss"] for line in run.metrics], peak)
        timings[f"{title} ({run.plan.micro_batch_size} rows)"] = timing
    for peer in (_DEFAULTS, *contest.by_hand):
        with noting_theft(stolen):
            sizes = {"batch": contest.batch, "steps": contest.steps}
            timings[peer.title] = run_peer(peer, model, work, lora=contest.lora, on_cpu=on_cpu, **sizes)

    defaults, facts, shared = timings[_DEFAULTS.title], runs["ours"].facts, runs["ours"].plan.shared_tokens or 0
    expected, largest = (defaults or next(iter(timings.values()))).losses, 0.0
    for (title, timing), theft in zip(timings.items(), stolen, strict=True):
        cells = [f"{contest.model}, {'LoRA' if contest.lora else 'full'}", title]
        if timing is None:
            cells.append("out of memory")
        else:
            gap = max(abs(loss / wanted - 1) for loss, wanted in zip(timing.losses, expected, strict=True))
            speed, largest = sum(later) / timing.step_seconds, max(largest, gap)
            cells += [f"{speed:,.0f}", f"{defaults.step_seconds / timing.step_seconds:.2f}" if defaults else ""]
            operations = operations_per_token(facts, adapted=contest.lora, shared=shared * title.startswith("ours"))
            cells += [f"{speed * operations / rate:.0%}" for rate in rates.values()]
            cells += [f"{timing.whole_seconds:.0f}"]
            cells += [f"{defaults.whole_seconds / timing.whole_seconds:.2f}" if defaults else ""]
            cells += [f"{timing.peak_bytes / GIB:.1f}" if timing.peak_bytes else "", f"{gap:.0e}", f"{theft:.0f}%"]
        print(f"| {' | '.join(cells)} |", flush=True)
    return largest < (1e-4 if on_cpu else 2e-2)


def _write_in_order(rows: Path, order: list[int], folder: Path) -> None:
    pairs, roles = list(map(json.loads, rows.read_text().splitlines())), {"prompt": "user", "completion": "assistant"}
    folder.mkdir(exist_ok=True)
    chats = [{key: [{"role": role, "content": pairs[row][key]}] for key, role in roles.items()} for row in order]
    write_jsonl(folder / "train.jsonl", chats)


def _matrix_rates(accelerator: str) -> dict[str, float]:
    """The best of several large products, and the maker's figure where it is known."""
    import torch

    from finetune_trainer.patches import one_dnn

    on_gpu = accelerator == "nvidia"
    size = 8192 if on_gpu else 2048
    matrix = torch.randn(size, size, device="cuda" if on_gpu else "cpu", dtype=torch.bfloat16 if on_gpu else None)

    def rate() -> float:
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        return 2 * size**3 / (time.perf_counter() - began)

    best = max(rate() for _ in range(30))
    if not (on_gpu or one_dnn.why_not()):
        with one_dnn.multiplying():
            best = max(best, *(rate() for _ in range(30)))
    name = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    card = card_named(name)
    print(f"{name}: {best / 1e9:,.0f} GFLOPS in a large matrix product.\n")
    return {"Of the matrix rate": best} | ({"Of the peak": card.operations} if card else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("accelerator", choices=CONTESTS)
    parser.add_argument("--only", type=int, nargs="+", help="the contests to hold, counted from 0")
    options = parser.parse_args()
    accelerator = options.accelerator
    contests = [each for number, each in enumerate(CONTESTS[accelerator]) if number in (options.only or [number])]
    rates = _matrix_rates(accelerator)
    columns = ["Job", "Trainer", "Tokens a second", "Times the defaults", *rates, "Whole run, s", "Times the defaults"]
    columns += ["Peak GiB", "Loss differs by", "Stolen"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    with tempfile.TemporaryDirectory() as work:
        agreed = [hold(contest, accelerator, Path(work), rates) for contest in contests]
    sys.exit(0 if all(agreed) else "The losses differ.")


if __name__ == "__main__":
    main()
