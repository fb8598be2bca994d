"""The trainers that ours is timed beside."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

# A peer that is tuned by hand gets our allocator's settings too, which are none of TRL's.
KEPT_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**40)}


@dataclass(frozen=True)
class Peer:
    title: str
    micro_batch: int
    arguments: tuple[str, ...] = ()
    python: str = sys.executable


@dataclass(frozen=True)
class Timing:
    step_seconds: float  # of all steps but the first
    whole_seconds: float  # of the command
    losses: list[float]
    peak_bytes: int | None  # of a GPU


def run_peer(peer: Peer, model: Path, work: Path, *, lora: bool, batch: int, steps: int, on_cpu: bool) -> Timing | None:
    """On the rows in work/in-order. None if the GPU cannot hold it."""
    output = work / "peer"
    options = {
        "model_name_or_path": model,
        "dataset_name": work / "in-order",
        "output_dir": output,
        "per_device_train_batch_size": peer.micro_batch,
        "gradient_accumulation_steps": batch // peer.micro_batch,
        # What is trained, to match the manifest.
        "train_sampling_strategy": "sequential",
        "max_steps": steps,
        "max_length": 2048,
        "learning_rate": 2e-4 if lora else 2e-5,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 0.03,
        "use_cpu": on_cpu,
        "bf16": not on_cpu,
        "logging_steps": 1,
        "disable_tqdm": True,
        "save_only_model": True,
    }
    if lora:
        options |= {"use_peft": True, "lora_target_modules": "all-linear", "lora_dropout": 0}
    program = [Path(sys.executable).with_name("trl"), "sft"] if on_cpu else [Path(__file__).with_name("gpu_peer.py")]
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    command = list(map(str, [peer.python, "-P", *program, *flags, *peer.arguments]))
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "HF_DATASETS_CACHE": str(work / "cache")}
    environment |= {"USE_HUB_KERNELS": "0"} | (KEPT_HEAP if on_cpu and peer.arguments else {})
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment) as trl:
        lines = [(time.perf_counter(), line) for line in trl.stdout]
    whole = time.perf_counter() - began
    if trl.returncode:
        if "OutOfMemoryError" in (ending := "".join(line for _, line in lines[-30:])):
            return None
        raise RuntimeError(ending)
    ends = [moment for moment, line in lines if "'loss':" in line]
    history = json.loads((output / f"checkpoint-{steps}/trainer_state.json").read_text())["log_history"]
    shutil.rmtree(output)
    peak = next((int(line.split()[1]) for _, line in lines if line.startswith("peak ")), None)
    return Timing(ends[-1] - ends[0], whole, [entry["loss"] for entry in history if "loss" in entry], peak)
