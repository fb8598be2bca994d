"""Whatever makes training faster changes no loss."""

import json
from types import SimpleNamespace

import pytest
import torch

from finetune_trainer.models.attention import PADDING_FREE, PADDING_FREE_MODELS, can_go_padding_free
from tests.support import servers
from tests.support.local_runs import finish, start
from tests.support.run_folders import losses
from tests.support.small_models import small_model
from tests.support.specs import env


@pytest.mark.parametrize("model_type", sorted(PADDING_FREE_MODELS))
def test_joined_rows_give_the_logits_that_they_give_alone(model_type):
    model, lengths = small_model(model_type).eval().requires_grad_(False), (11, 3, 9)
    assert can_go_padding_free(model)
    rows = [torch.randint(3, 64, (1, length)) for length in lengths]
    alone = torch.cat([model(row, use_cache=False).logits for row in rows], dim=1)

    model.config._attn_implementation = PADDING_FREE
    positions = torch.cat([torch.arange(length) for length in lengths])[None]
    joined = model(torch.cat(rows, 1), position_ids=positions, row_lengths=lengths, use_cache=False)
    torch.testing.assert_close(joined.logits, alone, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [("mamba", {}), ("gemma2", {}), ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}})],
)
def test_a_model_whose_rows_would_touch_each_other_is_padded(model_type, changes):
    assert not can_go_padding_free(small_model(model_type, **changes))


def test_the_planned_run_has_the_losses_of_a_padded_and_recomputed_one(here):
    slow = {"attention": "eager", "microBatchSize": 3, "gradientCheckpointing": True}
    runs = [start(here, "fast"), start(here, "slow", compute=slow)]
    fast, slow = map(finish, runs)
    assert losses(here / "runs/fast") == pytest.approx(losses(here / "runs/slow"), abs=1e-4)
    assert fast["evalLoss"] == pytest.approx(slow["evalLoss"], abs=1e-4)
    plans = [json.loads((here / f"runs/{name}/state/plan.json").read_text()) for name in ("fast", "slow")]
    assert [(plan["paddingFree"], plan["wholeLogits"]) for plan in plans] == [(True, True), (False, False)]


def test_only_the_planned_layers_are_recomputed():
    from finetune_trainer.models.transforms.recomputation import recompute_only

    model, passes = small_model("llama").train(), []
    model.activation_checkpointing_enable()
    recompute_only(model, 3)
    for index, layer in enumerate(model.model.layers):
        layer.input_layernorm.register_forward_hook(lambda *_, index=index: passes.append(index))
    model(torch.tensor([[3, 4, 5]]), use_cache=False).logits.sum().backward()
    assert [passes.count(index) for index in range(4)] == [2, 2, 2, 1]


def test_a_pod_measures_its_smallest_device(job_file, monkeypatch):
    from finetune_trainer.prepare.__main__ import measure

    chosen = []
    stand_in = {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "is_bf16_supported": lambda including_emulation: True,
        "get_device_capability": lambda device: (9, 0),
        "set_device": chosen.append,
        "mem_get_info": lambda device=None: (0, [80, 40][chosen[-1]]),
    }
    for name, function in stand_in.items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    job = job_file(compute={"accelerator": "nvidia", "devicesPerNode": 2})
    assert measure(SimpleNamespace(job=lambda: job)).device_bytes == 40


@pytest.mark.long
def test_a_checkpoint_goes_to_its_bucket_while_training_goes_on(here, tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as minio:
        changes = {"output": {"uri": "s3://bucket/runs"}, "checkpoints": {"everySteps": 4}}
        process = start(here, "run", env=env(**minio.variables), **changes)
        _, log = process.communicate(timeout=600)
    assert process.returncode == 0, log
    assert log.index("step 4/12") < log.index("Saved checkpoint step-4") < log.index("Saved checkpoint step-12")
