"""How the plan and the run's identity take each method."""

import pytest

from finetune_api.identity import what_hash
from finetune_api.protocol.job_file import Holder, JobFile
from finetune_api.reasons import JobError
from finetune_api.spec import JobSpec
from finetune_api.status.facts import SharedStarts, TeacherFacts
from finetune_operator.lifecycle.inputs import check_spec
from finetune_operator.planning.deepspeed_input import merged, read_overrides
from finetune_operator.planning.plan import make_plan
from tests.operator.model_cluster import ModelCluster
from tests.support.published_shapes import llama_facts
from tests.support.specs import manifest

REWARD = {"uri": "configmap://rewards/math.py", "function": "correct"}
GRPO = {"method": "grpo", "grpo": {"rewards": [REWARD]}}
FIXED = {"compute": {"microBatchSize": 2, "gradientCheckpointing": False, "deviceMemory": "280Gi"}}


def spec_of(**changes):
    return JobSpec.model_validate(manifest(**changes)["spec"])


def plan_of(facts=None, **changes):
    spec = spec_of(**changes)
    facts = llama_facts("Llama-3.2-1B", spec).model_copy(update=facts or {})
    return make_plan(spec, facts, read_overrides(spec, None, facts.global_batch_size))


def test_a_pair_takes_the_activations_of_two_rows_and_no_second_model():
    four_rows = plan_of(**merged(FIXED, {"compute": {"microBatchSize": 4}}))
    pairs, two_rows = plan_of(**FIXED, method="dpo").memory, plan_of(**FIXED).memory
    assert pairs.activations == four_rows.memory.activations > two_rows.activations
    assert pairs.weights == two_rows.weights


def test_grpo_holds_a_second_model_only_for_a_penalty_with_no_adapter():
    def weights(**changes):
        return plan_of(**GRPO, **FIXED, **changes).memory.weights

    penalty = {"extraArgs": {"beta": 0.04}}
    assert weights(training=penalty) == 2 * weights()
    assert weights(training=penalty, lora={}) == weights(lora={})


def test_distill_holds_its_teacher_whole_unless_zero_3_splits_it():
    def teachers_bytes(stage):
        settings = {"method": "distill", "distill": {"teacher": {"uri": "hf://acme/large"}}, "lora": {}}
        settings |= merged(FIXED, {"compute": {"devicesPerNode": 8}, "deepspeed": {"stage": stage}})
        teacher = TeacherFacts(
            parameters=8 * 10**9, active=7 * 10**9, activations_per_token=1, gathered=10**9, download_bytes=1
        )
        return plan_of({"teacher": teacher}, **settings).memory.weights - plan_of(**settings).memory.weights

    assert teachers_bytes(0) == 16 * 10**9
    assert teachers_bytes(3) == 2 * 10**9 + 2 * 10**9  # an eighth of it, and what is gathered


def test_grpo_that_cannot_sample_its_batch_is_told_a_smaller_one():
    changes = GRPO | {"lora": {}, "compute": {"deviceMemory": "24Gi"}}
    with pytest.raises(JobError, match=r"training\.globalBatchSize (\d+)") as refusal:
        plan_of(**changes, training={"globalBatchSize": 1024})
    size = int(refusal.value.message.partition("globalBatchSize ")[2].strip(". ").split(",")[0])
    assert not plan_of(**changes, training={"globalBatchSize": size}).doubtful


def test_grpo_shares_a_step_equally():
    plan = plan_of(**GRPO, compute={"devicesPerNode": 3, "microBatchSize": 5})
    assert (plan.micro_batch_size, plan.gradient_accumulation) == (4, 4)  # of 48 completions
    with pytest.raises(JobError, match="32 completions a step, which 3 devices cannot share"):
        plan_of({"global_batch_size": 32}, **GRPO, compute={"devicesPerNode": 3})


@pytest.mark.parametrize(
    ("short", "spelled_out"),
    [
        ({"method": "dpo"}, {"dpo": {"beta": 0.1, "lossType": ["sigmoid"]}, "training": {"learningRate": 1e-6}}),
        (GRPO, {"grpo": {"rewards": [REWARD | {"weight": 1}], "numGenerations": 8, "maxCompletionLength": 256}}),
        ({"lora": {"from": {"uri": "hf://a/b"}}}, {"lora": {"from": {"revision": "main"}, "modulesToSave": []}}),
    ],
)
def test_spelling_out_a_default_is_the_same_run(short, spelled_out):
    ours = what_hash("default", spec_of(**short))
    assert ours == what_hash("default", spec_of(**merged(short, spelled_out)))
    assert ours not in (what_hash("default", spec_of()), what_hash("default", spec_of(lora={})))


def test_an_sft_job_tells_its_trainer_of_no_field_that_it_does_not_set():
    file = JobFile(name="job", run_name="run", holder=Holder(owner="uid", attempt=1), spec=spec_of(lora={"r": 8}))
    assert file.to_json()["spec"] == manifest(lora={"r": 8})["spec"]


def test_a_job_waits_for_the_adapter_of_another():
    status = ModelCluster(lora={"from": {"uri": "job://sft"}}).settle()
    assert (status.reason, status.message.startswith("lora.from.uri")) == ("WaitingForJob", True)


@pytest.mark.parametrize(
    ("changes", "arguments", "words"),
    [
        ({"method": "dpo"}, {"beta": 0.5}, "set dpo.beta instead"),
        ({"method": "dpo"}, {"sync_ref_model": True}, "the reference is the model as it starts"),
        (GRPO, {"num_iterations": 2}, "so that a resume is exact"),
        (GRPO, {"vllm_mode": "server"}, "the model that trains also generates"),
        (GRPO | {"lora": {"from": {"uri": "job://sft"}}}, {"beta": 0.1}, "merge that"),
    ],
)
def test_an_extra_argument_that_the_method_cannot_honour_is_refused(changes, arguments, words):
    with pytest.raises(JobError, match=words):
        check_spec(spec_of(**changes, training={"extraArgs": arguments}))


def test_a_start_that_alone_fills_a_cpus_micro_batch_is_still_shared():
    start, own, rows = 2000, 50, 8
    shared = SharedStarts(
        alone=rows * (start + own),
        together=start + rows * own,
        heaviest_batches=[start + size * own for size in (1, 2, 4, 8)],
    )
    facts = {"global_batch_size": rows, "tokens_per_step": shared.alone, "longest_row": start + own}
    facts["heaviest_batches"] = [size * (start + own) for size in (1, 2, 4, 8)]
    on_a_cpu = {"lora": {}, "compute": {"accelerator": "cpu"}}
    assert plan_of(facts, **on_a_cpu).micro_batch_size == 1
    plan = plan_of(facts | {"shared_starts": shared}, **on_a_cpu)
    assert plan.micro_batch_size == rows
    assert plan.shared_tokens == pytest.approx(1 - shared.together / shared.alone, abs=1e-3)
