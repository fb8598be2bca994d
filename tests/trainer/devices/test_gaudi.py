"""Gaudi, with no card. test_gaudi_lock.py has the longer runs."""

from types import SimpleNamespace

import pytest
from transformers import Gemma2Config

from finetune_api.reasons import JobError
from finetune_api.spec.compute import Compute
from finetune_api.status.plan import Layout
from finetune_trainer.agent.rank_environment import rank_environment
from finetune_trainer.devices.gaudi import SUPPORT
from finetune_trainer.devices.gaudi.bridge import load_bridge
from finetune_trainer.devices.gaudi.model import bucket_of
from finetune_trainer.methods.trl_config import check_arguments
from finetune_trainer.models.loading.model import build_skeleton
from finetune_trainer.process.diagnosis import diagnose
from tests.support.environment import ROOT
from tests.support.gaudi_runs import train
from tests.support.run_folders import metrics


def test_a_lazy_run_uses_hccl_and_the_fused_kernels_on_one_shape(here, job_file):
    outcome, calls = train(
        here, job_file, "lazy", {"compute": {"gaudiMode": "lazy"}, "training": {"precision": "auto"}, "lora": {}}
    )
    assert outcome.result.eval_loss < outcome.result.base_eval_loss
    assert calls["initialize_distributed_hpu"] == [{"lazy": "1"}]
    assert calls["init_process_group"] == [{"backend": "hccl"}]
    assert len(calls["FusedAdamW"]) == len(calls["FusedClipNorm"]) == 6
    assert len(calls["mark_step"]) == 6 * 3 * 2  # steps, micro batches, passes
    assert {(each["rows"], each["masked"], each["dtype"]) for each in calls["FusedSDPA"]} == {
        (2, False, "torch.bfloat16")
    }
    assert len({each["length"] for each in calls["FusedSDPA"]}) == 1
    assert metrics(here / "runs/lazy")[-1]["peakMemoryBytes"] == 123_456_789


@pytest.mark.parametrize(("mode", "lazy"), [(None, "0"), ("eager", "0"), ("compile", "0"), ("lazy", "1")])
def test_the_mode_is_in_the_environment_before_torch_loads(job_file, mode, lazy):
    assert rank_environment(job_file(compute={"accelerator": "gaudi", "gaudiMode": mode}))["PT_HPU_LAZY_MODE"] == lazy


@pytest.mark.parametrize(("stage", "values"), [(2, [None, None]), (3, ["10", "1"])])
def test_zero_3_alone_cuts_graphs_short(job_file, stage, values):
    job = job_file(compute={"accelerator": "gaudi"})
    job.plan = SimpleNamespace(layout=Layout.of(stage, 1), offload="none")
    names = ["PT_HPU_MAX_COMPOUND_OP_SIZE", "DEEPSPEED_HPU_ZERO3_SYNC_MARK_STEP_REQUIRED"]
    assert [rank_environment(job).get(name) for name in names] == values


def test_a_variable_that_contradicts_the_mode_is_named(monkeypatch):
    monkeypatch.setenv("PT_HPU_LAZY_MODE", "1")
    with pytest.raises(JobError, match=r"PT_HPU_LAZY_MODE is 1, but compute\.gaudiMode is eager"):
        load_bridge(Compute(accelerator="gaudi"))


def test_lengths_fall_into_few_buckets_that_waste_little_and_stay_within_the_longest_row():
    buckets = {length: bucket_of(length, 8000) for length in range(1, 8001)}
    assert len(set(buckets.values())) == 20
    assert all(length <= bucket <= min(8000, max(length + 127, 1.25 * length)) for length, bucket in buckets.items())


def test_flash_attention_is_refused_before_a_card_is_claimed_where_the_kernel_would_not_suit(here, job_file):
    Gemma2Config(num_hidden_layers=2).save_pretrained(here / "capped")
    spec = job_file(compute={"accelerator": "gaudi"}).spec
    SUPPORT.check_model(spec, skeleton := build_skeleton(spec, here / "capped", "AutoModelForCausalLM"))
    with pytest.raises(JobError, match=r"compute\.attention is flash.*gemma2 model\. Use auto"):
        SUPPORT.check_model(spec.with_compute(attention="flash"), skeleton)


def test_the_trainers_own_compiling_is_refused(here, job_file):
    spec = job_file(compute={"accelerator": "gaudi", "extraArgs": {"torch_compile": True}}).spec
    with pytest.raises(JobError, match=r"torch_compile is true: set compute\.gaudiMode"):
        check_arguments(spec, 10, here)


def test_a_graph_that_does_not_compile_suggests_another_mode():
    text = "RuntimeError: Graph compile failed. synStatus=synStatus 26 [Generic failure]."
    assert "compute.gaudiMode eager" in diagnose(text, summary=text, rank=0).message


def test_the_gaudi_image_has_the_libraries_that_prepare_wrote_with():
    cpu, gaudi = (set((ROOT / f"trainer_image/{name}.lock").read_text().split()) for name in ("cpu", "gaudi"))
    assert {line.partition("==")[0] for line in cpu ^ gaudi} <= {"torch", "torchvision", "setuptools"}
    (torch,) = (line.removeprefix("torch==") for line in gaudi if line.startswith("torch=="))
    assert f"pytorch-installer-{torch}@" in (ROOT / "trainer_image/Dockerfile.gaudi").read_text()
