"""The plan's estimate of the peak, beside the peak that the run then reports. Fails outside the aim."""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.support.inputs import SMOL, made_rows, model_folder
from benchmarks.support.our_run import Run, run_ours
from finetune_api.quantities import GIB
from tests.support.tiny_model import write_jsonl

LOWEST, HIGHEST = 0.95, {"cpu": 1.15, "nvidia": 1.10}  # times the peak


@dataclass(frozen=True)
class Setting:
    model: str
    words: int  # in a row, on average
    micro_batch: int
    tuning: str = "full"  # or lora, dropout (LoRA with it), 4bit, 8bit
    recompute: bool = False
    stage: int = 0
    devices: int = 1
    offload: str = "none"
    precision: str = "auto"
    attention: str = "auto"
    image_side: int = 0  # in pixels, of each row's image
    shared_words: int = 0  # with which every row begins, before its own
    method: str = "sft"  # or kto, or distill, which samples as many tokens as a row has words


_LLAMA, _QWEN, _MIXTRAL, _1B, _8B = "llama-untied", "qwen3-gqa", "mixtral-8-experts", "Llama-3.2-1B", "Llama-3.1-8B"
SETTINGS = {
    "cpu": [
        Setting(SMOL, 100, 1, "lora"),
        Setting(SMOL, 100, 4, "lora"),
        Setting(SMOL, 300, 1, "lora", recompute=True),
        Setting(SMOL, 100, 2),
        Setting(SMOL, 60, 1, "lora", stage=3, devices=2),
        Setting(_LLAMA, 200, 1),
        Setting(_LLAMA, 200, 4),
        Setting(_LLAMA, 1000, 1, "lora"),
        Setting(_LLAMA, 200, 4, recompute=True),
        Setting(_LLAMA, 200, 2, "dropout"),
        Setting(_LLAMA, 200, 2, "4bit"),
        Setting(_LLAMA, 400, 2, "lora", attention="eager"),
        Setting(_LLAMA, 100, 1, devices=2),
        Setting(_LLAMA, 100, 1, stage=1, devices=2),
        Setting(_LLAMA, 100, 1, stage=2, devices=2),
        Setting(_LLAMA, 100, 1, stage=3, devices=2),
        Setting(_LLAMA, 100, 1, stage=3, devices=2, offload="all"),
        Setting(_QWEN, 200, 2),
        Setting(_QWEN, 200, 4, "lora", attention="sdpa"),
        Setting(_QWEN, 200, 2, "lora", precision="bf16"),
        Setting(_MIXTRAL, 200, 2),
        Setting(_MIXTRAL, 200, 4, recompute=True),
        Setting("gpt2", 100, 2),
        Setting("gpt2", 200, 1, "lora"),
        Setting(SMOL, 200, 2, "dropout"),
        Setting(_QWEN, 100, 1, stage=2, devices=2),
        Setting(_QWEN, 500, 1, "lora", recompute=True),
        Setting(_MIXTRAL, 400, 1, "lora"),
        Setting(_MIXTRAL, 150, 2, "lora", recompute=True),
        Setting(_MIXTRAL, 100, 1, stage=2, devices=2),
        Setting(_LLAMA, 700, 1, "lora", recompute=True),
        Setting(_QWEN, 300, 1, "dropout"),
        # These families' tokenizers make about five tokens of a word.
        Setting("qwen3.5", 100, 2, "lora"),
        Setting("qwen3.5", 60, 2),
        Setting("qwen3.5", 300, 1, "lora", recompute=True),
        Setting("granite-4", 100, 2, "lora"),
        Setting("granite-4", 200, 1, recompute=True),
        Setting("nemotron-h", 100, 2, "lora"),
        Setting("lfm2", 100, 4),
        Setting("gpt-oss", 300, 1, "lora"),
        Setting("gpt-oss", 600, 1, "lora", recompute=True),
        Setting("qwen3-vl", 10, 4, "lora", image_side=640),
        Setting("qwen3-vl", 10, 2, "lora", recompute=True, image_side=1280),
        Setting("qwen3-vl", 20, 1, stage=3, devices=2, image_side=800),
        Setting("qwen3.5", 20, 2, "lora", image_side=640),
        Setting("qwen3.5", 150, 1, "lora"),
        Setting("qwen3.5", 80, 3, recompute=True),
        Setting("granite-4", 50, 3, "lora"),
        Setting("nemotron-h", 200, 1),
        Setting("lfm2", 250, 2, "lora"),
        Setting("gpt-oss", 80, 2, "lora"),
        Setting("qwen3-vl", 30, 2, "lora", image_side=512),
        Setting("qwen3.5", 10, 1, image_side=896),
        Setting("gpt-oss", 150, 1),
        Setting(_QWEN, 120, 1, stage=3, devices=2, offload="optimizer"),
        Setting(_MIXTRAL, 120, 1, stage=3, devices=2),
        # No constant of the estimate was fitted to those below.
        Setting(SMOL, 150, 3, "lora", recompute=True),
        Setting(_LLAMA, 350, 3, "lora"),
        Setting(_QWEN, 150, 2, "lora", stage=2, devices=2),
        Setting(_MIXTRAL, 250, 3, "lora"),
        Setting("qwen3.5", 70, 3, "lora"),
        Setting("granite-4", 70, 2),
        Setting("lfm2", 180, 1),
        Setting("qwen3-vl", 15, 3, "lora", image_side=768),
        Setting(_MIXTRAL, 80, 1, stage=3, devices=2, offload="all"),
        Setting(SMOL, 30, 8, "lora", shared_words=400),
        Setting(_LLAMA, 60, 8, shared_words=1000),
        Setting(_QWEN, 50, 4, "lora", recompute=True, shared_words=1500),
        Setting(SMOL, 100, 2, "lora", method="kto"),
        Setting(_LLAMA, 300, 4, method="kto"),
        Setting(_LLAMA, 100, 4, "lora", method="distill"),
        Setting(_QWEN, 200, 2, method="distill"),
        Setting(_QWEN, 60, 8, "lora", recompute=True, method="distill"),
        Setting(_LLAMA, 50, 1, stage=3, devices=2, method="distill"),
        Setting(_QWEN, 80, 2, "lora", stage=3, devices=2, method="distill"),
    ],
    "nvidia": [
        *(Setting(_1B, words, size, "lora") for words, size in ((250, 1), (250, 16), (1000, 4), (4000, 1))),
        *(Setting(_1B, words, size) for words, size in ((250, 1), (250, 16), (1000, 4))),
        Setting(_1B, 1000, 8, recompute=True),
        Setting(_1B, 1000, 4, "dropout"),
        Setting(_1B, 1000, 2, "lora", attention="eager"),
        Setting(_1B, 1000, 4, "lora", attention="sdpa"),
        *(Setting(_1B, 1000, 4, stage=stage) for stage in (1, 2, 3)),
        Setting(_1B, 1000, 4, stage=2, offload="optimizer"),
        Setting(_1B, 1000, 4, stage=3, offload="all"),
        Setting(_8B, 500, 4, "lora"),
        Setting(_8B, 2000, 4, "lora", recompute=True),
        Setting(_8B, 500, 4, "4bit"),
        Setting(_8B, 500, 4, "8bit", recompute=True),
        Setting(_8B, 500, 4, "lora", stage=3),
    ],
}


def measure(setting: Setting, accelerator: str, work: Path) -> Run:
    """Two steps of two micro batches. Both have the same rows, so that the longest meets the optimizer's state."""
    batch = 2 * setting.micro_batch * setting.devices
    rows = made_rows(work / "rows.jsonl", batch, setting.words, setting.image_side, setting.shared_words)
    compute = {"accelerator": accelerator, "devicesPerNode": setting.devices, "attention": setting.attention}
    quantization = setting.tuning if setting.tuning.endswith("bit") else "none"
    method: dict[str, object] = {"method": setting.method}
    if setting.method == "kto":
        lines = map(json.loads, rows.read_text().splitlines())
        write_jsonl(rows, [row | {"label": bool(number % 2)} for number, row in enumerate(lines)])
    if setting.method == "distill":
        teacher = {"uri": str(model_folder(f"{setting.model}-teacher", work))}
        method["distill"] = {"teacher": teacher, "maxCompletionLength": setting.words}
    return run_ours(
        work,
        model_folder(setting.model, work),
        rows,
        lora={"full": None, "dropout": {"dropout": 0.1}}.get(setting.tuning, {}),
        dataset={"maxLength": 8192},
        training={"globalBatchSize": batch, "epochs": 2, "precision": setting.precision},
        compute=compute | {"microBatchSize": setting.micro_batch, "gradientCheckpointing": setting.recompute},
        deepspeed={"stage": setting.stage, "offload": setting.offload},
        model={"quantization": quantization},
        **method,
    )


def describe(setting: Setting) -> str:
    extras = [
        setting.method != "sft" and setting.method,
        setting.recompute and "recomputed",
        setting.offload != "none" and f"offload {setting.offload}",
        setting.precision != "auto" and setting.precision,
        setting.attention != "auto" and setting.attention,
        setting.image_side and f"images of {setting.image_side} pixels a side",
        setting.shared_words and f"{setting.shared_words} shared words",
    ]
    tuning = {"dropout": "lora with dropout"}.get(setting.tuning, setting.tuning)
    return ", ".join([tuning, *filter(None, extras)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("accelerator", choices=SETTINGS)
    parser.add_argument("--only", type=int, nargs="+", help="the settings to run, counted from 0")
    options, ratios = parser.parse_args(), []
    print("| Model | Tuning | Longest row | Micro batch | Stage x devices | Estimate, GiB | Measured | Error |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as work:
        for number, setting in enumerate(SETTINGS[options.accelerator]):
            if options.only and number not in options.only:
                continue
            run = measure(setting, options.accelerator, Path(work))
            estimate, peak = run.plan.device_memory_bytes, run.metrics[-1]["peakMemoryBytes"]
            ratios.append(estimate / peak)
            print(
                f"| {setting.model} | {describe(setting)} | {run.facts.longest_row} | {setting.micro_batch} "
                f"| {setting.stage} x {setting.devices} | {estimate / GIB:.2f} | {peak / GIB:.2f} "
                f"| {ratios[-1] - 1:+.1%} |",
                flush=True,
            )
    print(f"\n{len(ratios)} settings, with errors from {min(ratios) - 1:+.1%} to {max(ratios) - 1:+.1%}.")
    sys.exit(not LOWEST <= min(ratios) <= max(ratios) <= HIGHEST[options.accelerator])


if __name__ == "__main__":
    main()
