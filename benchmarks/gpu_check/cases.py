"""The paths that the check takes, each as a change to one manifest."""

from dataclasses import dataclass, field
from pathlib import Path

from tests.support.families import FAMILIES, Family
from tests.support.pictures import write_colour_rows
from tests.support.preferences import DISTILL, DPO, GRPO, KTO, build_teacher, write_inputs
from tests.support.tiny_model import build_model, pairs, write_jsonl

BASE = {
    "model": {"uri": "./model"},
    "dataset": {"uri": "./train.jsonl", "eval": {"uri": "./eval.jsonl"}},
    "training": {"globalBatchSize": 8, "maxSteps": 12, "learningRate": 0.005},
    "output": {"uri": "./runs"},
    "compute": {"accelerator": "nvidia", "deviceMemory": "16Gi"},
    "reporting": {"everySteps": 1},
}


@dataclass(frozen=True)
class Case:
    changes: dict = field(default_factory=dict)
    like: str | None = None  # the case whose losses it must have
    tolerance: float = 0.02
    stops_at: int | None = None  # the step at which it is stopped, and then run again
    runs_out_of_memory: bool = False


def _in(precision: str, **training: object) -> dict:
    return {"training": {"precision": precision, **training}}


def _zero(stage: int, offload: str = "none") -> dict:
    return {"deepspeed": {"stage": stage, "offload": offload}}


_LORA, _PLAIN = {"lora": {}}, {"compute": {"attention": "sdpa"}}
_COMPILED = {"compute": {"compile": True}}
_LONGER = {"training": {"maxSteps": 100, "learningRate": 0.001}}
_BRIEFED = _LORA | {"dataset": {"systemPrompt": " ".join(["say red green blue done"] * 6)}}
_EXPERTS = {"model": {"uri": "./experts"}}
_DROPOUT = {"lora": {"dropout": 0.1}}
_ODD_SIZES = {"model": {"uri": "./odd-sizes"}}  # Apertus has weights of one value, after which no other is aligned
_IMAGES = {"model": {"uri": "./vision"}, "dataset": {"uri": "./colours.jsonl", "eval": None, "maxLength": 2048}}
_LARGE = {"model": {"uri": "./llama-untied"}, "dataset": {"uri": "./long.jsonl", "eval": None}} | _LORA
_LARGE |= {"training": {"globalBatchSize": 64, "maxSteps": 3}, "compute": {"deviceMemory": "80Gi"}}
# The slowest come first, since several run at once.
CASES = {
    "linear attention": Case({"model": {"uri": "./hybrid"}} | _LORA),
    "full, compiled": Case(_COMPILED, "full, fp32"),
    "LoRA, compiled, stopped and resumed": Case(_LORA | _LONGER | _COMPILED, "LoRA, 100 steps", stops_at=5),
    "LoRA, compiled and recomputed": Case(
        _LORA | {"compute": {"compile": True, "gradientCheckpointing": True}}, "LoRA, fp32"
    ),
    "experts, compiled": Case(_EXPERTS | _COMPILED, "experts, fp32", 0.05),
    "LoRA with dropout, compiled": Case(_DROPOUT | _COMPILED, "LoRA with dropout", 0.05),
    "odd sizes, ZeRO-2, compiled": Case(_ODD_SIZES | _zero(2) | _COMPILED, "odd sizes"),
    "LoRA, ZeRO-3, compiled": Case(_LORA | _zero(3) | _COMPILED, "LoRA, fp32"),
    "ZeRO-3, stopped and resumed": Case(_LORA | _LONGER | _zero(3), "LoRA, 100 steps", stops_at=5),
    "full, fp32": Case(_in("fp32") | _PLAIN),
    "full, bf16": Case({}, "full, fp32"),
    "full, fp16": Case(_in("fp16")),  # its loss scaler may skip the first steps
    "full, 8-bit Adam": Case(_in("auto", optimizer="adamw_bnb_8bit"), "full, fp32", 0.05),
    "ZeRO-1": Case(_zero(1), "full, fp32"),
    "ZeRO-2": Case(_zero(2), "full, fp32"),
    "ZeRO-3": Case(_zero(3), "full, fp32"),
    "ZeRO-2, optimizer offloaded": Case(_zero(2, "optimizer"), "full, fp32"),
    "ZeRO-3, all offloaded": Case(_zero(3, "all"), "full, fp32"),
    "LoRA, fp32": Case(_LORA | _in("fp32") | _PLAIN),
    "LoRA, bf16, merged": Case(_LORA | {"output": {"merge": True, "samples": [{"prompt": "say red"}]}}, "LoRA, fp32"),
    "LoRA, fp16": Case(_LORA | _in("fp16")),
    "LoRA with dropout": Case(_DROPOUT),
    "odd sizes": Case(_ODD_SIZES),
    "LoRA, scored": Case(
        _LORA | {"evaluation": {"scorers": [{"type": "exactMatch"}], "maxNewTokens": 12}}, "LoRA, fp32"
    ),
    "a system prompt, fp32": Case(_BRIEFED | _in("fp32") | _PLAIN),
    "a system prompt, shared and scored": Case(
        _BRIEFED | {"evaluation": {"scorers": [{"type": "exactMatch"}], "maxNewTokens": 12}}, "a system prompt, fp32"
    ),
    "GRPO with a shared prompt": Case(_BRIEFED | GRPO | {"dataset": GRPO["dataset"] | _BRIEFED["dataset"]}),
    "LoRA, 100 steps": Case(_LORA | _LONGER),
    "QLoRA, 4bit": Case(_LORA | {"model": {"quantization": "4bit"}}, "LoRA, fp32", 0.1),
    "QLoRA, 8bit": Case(_LORA | {"model": {"quantization": "8bit"}}, "LoRA, fp32", 0.05),
    "DPO": Case(_LORA | DPO),
    "DPO with QLoRA": Case(_LORA | DPO | {"model": {"quantization": "4bit"}}),
    "KTO": Case(_LORA | KTO),
    "distillation": Case(_LORA | DISTILL),
    "distillation, ZeRO-3": Case(_LORA | DISTILL | _zero(3)),
    "GRPO": Case(_LORA | GRPO),
    "experts, fp32": Case(_EXPERTS | _in("fp32")),
    "experts, bf16": Case(_EXPERTS, "experts, fp32", 0.05),
    "images": Case(_IMAGES | _LORA),
    "large batch": Case(_LARGE),
    "out of memory, and a leaner plan": Case(_LARGE, "large batch", runs_out_of_memory=True),
}


def write_files(folder: Path) -> None:
    from benchmarks.support.inputs import made_rows, model_folder

    build_model(folder / "model")
    for name, family in {"experts": "Qwen3 MoE", "vision": "Qwen3-VL", "hybrid": "Qwen3.5"}.items():
        FAMILIES[family].build(folder / name)
    Family("apertus", "llama3").build(folder / "odd-sizes")
    model_folder("llama-untied", folder)
    made_rows(folder / "long.jsonl", 64, 500)
    write_jsonl(folder / "train.jsonl", pairs(24))
    write_jsonl(folder / "eval.jsonl", pairs(7, seed=1))
    write_colour_rows(folder / "colours.jsonl", 16)
    write_inputs(folder)
    build_teacher(folder)
