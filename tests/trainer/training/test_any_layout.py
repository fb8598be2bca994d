"""A checkpoint resumes on any stage, offload and device count, with the losses of an undisturbed run."""

import itertools

import pytest
import torch
from transformers import AutoModelForCausalLM, MixtralConfig

from finetune_operator.planning.deepspeed_input import merged
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.progress import read_metrics
from tests.support import servers
from tests.support.forked_ranks import outcome_of
from tests.support.preferences import DPO, GRPO, write_inputs
from tests.support.run_folders import cut_back_to
from tests.support.tiny_model import build_tokenizer, largest_difference

STEPS = 12
RUN = {
    "training": {"globalBatchSize": 6, "maxSteps": STEPS, "learningRate": 0.003, "weightDecay": 0.1},
    "checkpoints": {"everySteps": 2, "keep": 99},
    "reporting": {"everySteps": 1},
}
# Each is a ZeRO stage, the devices, and perhaps an offload.
THERE_AND_BACK = [(3, 2), (0, 1), (2, 3)]
long = pytest.mark.long


@pytest.fixture
def train(ranks, here, job_file):
    pods = itertools.count()

    def run(name, layouts, *changes, variables=()):
        """An equal part of the steps on each layout. Returns the losses, and the last rank 0's outcome and log."""
        for number, (stage, devices, *offload) in enumerate(layouts):
            fields = RUN | {"compute": {"devicesPerNode": devices}, "deepspeed": {"stage": stage}}
            for each in (*changes, {"deepspeed": {"offload": offload[0] if offload else "none"}}):
                fields = merged(fields, each)
            if stage == 0:  # which refuses DeepSpeed's settings
                fields["deepspeed"].pop("config", None)
            job = job_file(pod=f"pod-{next(pods)}", **fields).model_copy(update={"run_name": name})
            folder, step = RunFolder(job), number * STEPS // len(layouts)
            if number:
                cut_back_to(folder, step)
            channel = ranks(job, lambda folder=folder: folder.is_shared or folder.fetch("prepared"), **dict(variables))
            log = "".join(path.read_text() for path in sorted(channel.folder.glob("*.log")))
            assert outcome_of(channel).kind == "Succeeded", log
            assert (channel.report().resumed_from or 0) == step
        return {line.step: line.loss for line in read_metrics(folder) if line.step}, outcome_of(channel), log

    return run


@pytest.mark.parametrize(
    ("layouts", "changes"),
    [
        pytest.param(THERE_AND_BACK, {}, id="full"),
        pytest.param(THERE_AND_BACK, {"lora": {}}, id="lora"),
        pytest.param([(2, 3), (3, 2), (3, 3)], {}, id="into zero-3", marks=long),
        pytest.param([(1, 2), (1, 3), (0, 2)], {"lora": {}}, id="zero-1", marks=long),
        pytest.param([(0, 2), (3, 3), (1, 1)], {"model": {"uri": "./base"}}, id="untied", marks=long),
        pytest.param(
            [(2, 2), (2, 2, "optimizer"), (3, 2, "all"), (3, 2), (3, 1, "optimizer"), (0, 1)],
            {},
            id="offloads",
            marks=long,
        ),
        pytest.param(
            [(0, 1), (3, 2), (0, 1)],
            {"lora": {"extraArgs": {"use_dora": True}, "modulesToSave": ["norm"]}},
            id="dora",
            marks=long,
        ),
        pytest.param(
            [(0, 1), (2, 2), (0, 1)],
            {"lora": {}, "tokenizer": {"addTokens": ["say red"]}},
            id="added tokens",
            marks=long,
        ),
        pytest.param(
            [(3, 2), (3, 3)],
            {"deepspeed": {"config": {"zero_optimization": {"sub_group_size": 2000}}}},
            id="sub-groups",
            marks=long,
        ),
        pytest.param(
            [(2, 2), (2, 3), (0, 1)],
            {"deepspeed": {"config": {"zero_optimization": {"round_robin_gradients": True}}}},
            id="round robin",
            marks=long,
        ),
        *(
            pytest.param(THERE_AND_BACK, {"training": {"optimizer": each}}, id=each, marks=long)
            for each in ("sgd", "adagrad", "rmsprop")
        ),
        pytest.param(THERE_AND_BACK, DPO | {"lora": {}}, id="dpo", marks=long),
    ],
)
def test_a_run_that_moves_has_an_undisturbed_runs_losses(train, here, layouts, changes):
    write_inputs(here)
    moved, _, log = train("moved", layouts, changes)
    whole, _, _ = train("whole", [(0, 1)], changes)
    assert "is split anew" in log
    assert list(moved) == list(range(1, STEPS + 1))
    assert moved == pytest.approx(whole, abs=1e-4)


@long
def test_bf16_with_gradients_in_fp32_moves_too(train):
    """DeepSpeed has an optimizer of its own for that."""
    half = {"training": {"precision": "bf16"}, "compute": {"accelerator": "nvidia", "compile": False}}
    summed = {"deepspeed": {"config": {"data_types": {"grad_accum_dtype": "fp32"}}}}
    moved, _, _ = train("moved", [(1, 2), (1, 3)], half, summed)
    assert moved == pytest.approx(train("whole", [(1, 2)], half, summed)[0], abs=0.02)


@pytest.mark.parametrize("precision", ["bf16", pytest.param("fp16", marks=long)])
def test_half_precision_moves_too(train, here, precision):
    """Each layout rounds in its own way, so the losses agree only that far."""
    half = {"training": {"precision": precision}, "compute": {"accelerator": "nvidia", "compile": False}}
    moved, _, _ = train("moved", [(3, 2), (0, 1), (2, 3), (3, 1)], half | {"checkpoints": {"everySteps": 3}})
    whole, _, _ = train("whole", [(3, 2)], half)
    assert moved == pytest.approx(whole, abs=0.02)


def test_the_best_checkpoint_is_delivered_though_another_layout_saved_it(train, here):
    ruinous = {
        "dataset": {"eval": {"uri": "./eval.jsonl"}},
        "training": {"learningRate": 1, "warmupSteps": STEPS, "maxGradNorm": 0},
        "checkpoints": {"useBest": True},
        "reporting": {"evalEverySteps": 2},
    }
    _, moved, _ = train("moved", [(0, 1), (3, 2)], ruinous)
    _, whole, _ = train("whole", [(0, 1)], ruinous)
    assert moved.result.best_step == whole.result.best_step <= STEPS // 2
    assert largest_difference(here / "runs/moved/model", here / "runs/whole/model") == 0


@pytest.mark.parametrize("layouts", [[(0, 1), (0, 1)], pytest.param([(0, 1), (3, 2), (0, 1)], marks=long)])
def test_experts_that_are_saved_under_other_names_are_resumed_too(train, here, layouts):
    tokenizer = build_tokenizer()
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = MixtralConfig(vocab_size=len(tokenizer), num_key_value_heads=2, num_local_experts=2, **sizes)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(here / "experts")
    tokenizer.save_pretrained(here / "experts")
    experts = {"model": {"uri": "./experts"}, "training": {"extraArgs": {"router_aux_loss_coef": 0.0}}}
    assert train("moved", layouts, experts)[0] == pytest.approx(train("whole", [(0, 1)], experts)[0], abs=1e-4)


@long
def test_a_bucket_serves_as_well_as_a_claim(train, tmp_path_factory, monkeypatch):
    with servers.minio(tmp_path_factory.mktemp("minio")) as minio:
        for name, value in minio.variables.items():
            monkeypatch.setenv(name, value)
        moved, _, _ = train("moved", THERE_AND_BACK, {"output": {"uri": "s3://bucket/runs"}}, variables=minio.variables)
    assert moved == pytest.approx(train("whole", [(0, 1)])[0], abs=1e-4)


@long
def test_grpo_goes_on_with_other_samples(train, here):
    write_inputs(here)
    losses, outcome, _ = train("moved", [(2, 2), (0, 1)], GRPO)
    assert (len(losses), outcome.result.steps) == (STEPS, STEPS)


def test_a_run_that_was_lost_after_its_last_step_is_delivered_from_another_layout(ranks, train, here, job_file):
    train("whole", [(3, 2)])
    (here / "runs/whole/model").rename(here / "first")
    job = job_file(**RUN).model_copy(update={"run_name": "whole"})
    cut_back_to(RunFolder(job), STEPS)
    assert outcome_of(ranks(job)).kind == "Succeeded"
    assert job.plan.stage == 0
    assert largest_difference(here / "first", here / "runs/whole/model") == 0
