"""Every method in every precision, with evaluation and samples, on a CPU that claims to be a GPU."""

import itertools
import math

import pytest

from finetune_operator.planning.deepspeed_input import merged
from tests.support.forked_ranks import outcome_of
from tests.support.preferences import DPO, GRPO, write_inputs

# A reward that every token earns or misses, so that a few steps outweigh the luck of sampling.
_REWARD = "def even(completion_ids): return [sum(1 - each % 2 for each in ids) / len(ids) for ids in completion_ids]"
_QUICK_GRPO = {
    "dataset": {"eval": {"split": "train"}},
    "grpo": {"rewards": [{"uri": "./even.py", "function": "even"}], "maxCompletionLength": 3},
    "training": {"globalBatchSize": 40, "learningRate": 0.02},
}
# Through the tiny model's frozen output layer, no adapter can favour a token by more than that luck.
_GRPO_LORA = {"modulesToSave": ["lm_head"]}
METHODS = {"sft": {"dataset": {"eval": {"uri": "./eval.jsonl"}}}, "dpo": DPO, "grpo": merged(GRPO, _QUICK_GRPO)}
# The ZeRO stage, and the ranks.
LAYOUTS = {"alone": (0, 1), "ddp": (0, 2), "zero2": (2, 2), "zero3": (3, 2)}
IN_CI = {
    ("grpo", "lora", "bf16", "alone"),
    ("grpo", "lora", "fp16", "alone"),
    ("dpo", "lora", "fp16", "ddp"),
    ("sft", "full", "fp16", "zero3"),  # whose samples need every rank
}
MATRIX = [
    pytest.param(*case, marks=() if case in IN_CI else pytest.mark.long)
    for case in itertools.product(METHODS, ("lora", "full"), ("fp32", "bf16", "fp16"), LAYOUTS)
]


@pytest.fixture
def train(ranks, here, job_file):
    write_inputs(here)
    (here / "even.py").write_text(_REWARD)

    def run(method, tuned, precision, layout):
        stage, devices = LAYOUTS[layout]
        fields = {
            "training": {"globalBatchSize": 8, "maxSteps": 16, "learningRate": 0.005, "precision": precision},
            "compute": {"accelerator": "nvidia", "devicesPerNode": devices, "compile": False},
            "deepspeed": {"stage": stage},
            "output": {"samples": [{"prompt": "say red"}]},
            **({"lora": _GRPO_LORA if method == "grpo" else {}} if tuned == "lora" else {}),
        }
        channel = ranks(job_file(**merged(fields, METHODS[method])))
        logs = "".join(path.read_text() for path in channel.folder.glob("*.log"))
        return outcome_of(channel), logs

    return run


@pytest.mark.parametrize(("method", "tuned", "precision", "layout"), MATRIX)
def test_every_method_learns_in_every_precision(train, method, tuned, precision, layout):
    outcome, logs = train(method, tuned, precision, layout)
    assert outcome.kind == "Succeeded", logs
    result = outcome.result
    assert result.eval_loss < result.base_eval_loss
    assert {each.reason for each in outcome.warnings} <= {"EvalRowsInTraining", "OverlapRemoved"}
    assert None not in (result.samples[0].before, result.samples[0].after)
    if method == "dpo":  # the reference was scored in the same arithmetic
        assert result.base_eval_loss == pytest.approx(math.log(2), abs=2e-3)
