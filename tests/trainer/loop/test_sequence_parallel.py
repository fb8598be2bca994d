"""Rows that are split over ranks give the losses of whole ones."""

import pytest

from finetune_operator.planning.deepspeed_input import merged
from tests.support.forked_ranks import outcome_of
from tests.support.run_folders import losses

RUN = {
    "dataset": {"eval": {"uri": "./eval.jsonl"}},
    "training": {"globalBatchSize": 5, "maxSteps": 6, "learningRate": 0.003},
    "reporting": {"everySteps": 1},
    "output": {"samples": [{"prompt": "say red"}]},
}
long = pytest.mark.long


@pytest.mark.parametrize(
    ("split", "devices", "stage", "changes"),
    [
        pytest.param(2, 2, 0, {"lora": {}}, id="over 2"),
        pytest.param(4, 4, 3, {"compute": {"gradientCheckpointing": True}}, id="over 4, with 2 heads of keys"),
        pytest.param(2, 4, 2, {"compute": {"microBatchSize": 1}}, id="two pairs", marks=long),
        pytest.param(2, 2, 1, {"dataset": {"packing": "whole", "maxLength": 64}}, id="packed", marks=long),
        pytest.param(2, 2, 0, {"training": {"extraArgs": {"loss_type": "dft"}}}, id="TRL's own loss", marks=long),
    ],
)
def test_the_losses_are_those_of_whole_rows(ranks, here, job_file, split, devices, stage, changes):
    layout = {"compute": {"devicesPerNode": devices, "sequenceParallel": split}, "deepspeed": {"stage": stage}}
    fields, results, transforms = merged(RUN, changes), [], []
    for name, each in {"split": merged(fields, layout), "whole": fields}.items():
        channel = ranks(job_file(**each).model_copy(update={"run_name": name}))
        assert outcome_of(channel).result, "".join(path.read_text() for path in channel.folder.glob("*.log"))
        results.append(outcome_of(channel).result)
        transforms.append({each.name for each in channel.report().transforms if each.applied})
    for key in ("loss", "evalLoss", "gradNorm"):
        assert losses(here / "runs/split", key) == pytest.approx(losses(here / "runs/whole", key), abs=1e-4)
    assert results[0].samples == results[1].samples
    assert transforms[0] - transforms[1] - {"wholeLayers"} == {"sequenceParallel"}


@long
def test_bf16_agrees_to_its_rounding(ranks, here, job_file):
    fields = merged(RUN, {"training": {"precision": "bf16"}, "compute": {"accelerator": "nvidia", "compile": False}})
    split = merged(fields, {"compute": {"devicesPerNode": 2, "sequenceParallel": 2}})
    for name, each in {"split": split, "whole": fields}.items():
        assert outcome_of(ranks(job_file(**each).model_copy(update={"run_name": name}))).kind == "Succeeded"
    assert losses(here / "runs/split") == pytest.approx(losses(here / "runs/whole"), abs=0.02)
