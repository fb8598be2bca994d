"""The plan against real models' shapes. The trainer's test_shapes.py holds these facts to what prepare finds."""

from random import Random

import pytest

from finetune_api.quantities import GIB
from finetune_api.reasons import JobError
from finetune_api.spec import JobSpec
from finetune_api.status.plan import Hardware
from finetune_operator.planning.deepspeed_input import read_overrides
from finetune_operator.planning.nodes import Node, hardware_of
from finetune_operator.planning.plan import DoesNotFitError, make_plan
from finetune_operator.planning.retries import next_ceiling
from tests.support.published_shapes import llama_facts
from tests.support.specs import manifest


def spec_of(**changes):
    return JobSpec.model_validate(manifest(**changes)["spec"])


def planned(model, /, hardware=None, leaner_than=None, facts=None, shape=None, **changes):
    spec = spec_of(**changes)
    usual = llama_facts(model, spec)
    facts = usual.model_copy(update=(facts or {}) | {"shape": usual.shape.model_copy(update=shape)})
    overrides = read_overrides(spec, None, facts.global_batch_size)
    return make_plan(spec, facts, overrides, hardware or Hardware(), leaner_than=leaner_than)


def refusal(model, **changes):
    with pytest.raises(DoesNotFitError) as raised:
        planned(model, **changes)
    return raised.value


def test_a_model_with_room_to_spare_recomputes_nothing_and_splits_nothing():
    plan = planned("Llama-3.2-1B", lora={}, compute={"devicesPerNode": 8, "deviceMemory": "80Gi"})
    assert (plan.stage, plan.offload, plan.recomputed_layers, plan.gradient_accumulation) == (0, "none", 0, 1)
    assert plan.padding_free


def test_less_memory_never_gives_a_plan_that_holds_more():
    sizes = (192, 141, 80, 48, 40, 24)
    plans = [planned("Llama-2-7b", compute={"devicesPerNode": 8, "deviceMemory": f"{size}Gi"}) for size in sizes]
    assert all(plan.device_memory_bytes < 0.9 * size * GIB for plan, size in zip(plans, sizes, strict=True))
    assert [plan.device_memory_bytes for plan in plans] == sorted((p.device_memory_bytes for p in plans), reverse=True)
    assert plans[0].stage < plans[-1].stage


def test_a_model_that_cannot_recompute_is_not_planned_to_and_refuses_if_asked():
    job = {"lora": {}, "dataset": {"maxLength": 8192}, "shape": {"cannot_recompute": True}}
    assert planned("Llama-3.1-8B", **job).recomputed_layers == 0
    with pytest.raises(JobError, match="cannot recompute its layers"):
        planned("Llama-3.1-8B", compute={"gradientCheckpointing": True}, **job)


@pytest.mark.parametrize("whole", [{"shape": {"tower_calls_vary": True}}, {"facts": {"stored_as": "8bit"}}], ids=str)
def test_weights_that_must_stay_whole_are_not_split_and_refuse_if_asked(whole):
    job = {"lora": {}, "compute": {"devicesPerNode": 8}}
    assert planned("Llama-2-70b", **job).stage == 3
    assert planned("Llama-2-70b", **job, **whole).stage < 3
    with pytest.raises(JobError, match=r"Use deepspeed\.stage 2"):
        planned("Llama-2-70b", deepspeed={"stage": 3}, **job, **whole)


@pytest.mark.parametrize("bits", [{"model": {"quantization": "4bit"}}, {"facts": {"stored_as": "4bit"}}], ids=str)
def test_4bit_weights_that_outgrow_one_device_are_split_unasked(bits):
    plan = planned("Llama-3.1-70B", lora={}, compute={"devicesPerNode": 8, "deviceMemory": "24Gi"}, **bits)
    assert (plan.stage, plan.offload) == (3, "none")
    assert 5 * GIB < plan.memory.weights < 6.5 * GIB  # an eighth of 37, and all the scales


def test_4bit_weights_are_split_on_request():
    spec = spec_of(lora={}, model={"quantization": "4bit"}, deepspeed={"stage": 3}, compute={"devicesPerNode": 8})
    facts = llama_facts("Llama-2-70b", spec)
    overrides = read_overrides(spec, None, facts.global_batch_size)
    assert make_plan(spec, facts, overrides, Hardware()).stage == 3


def test_only_as_many_layers_are_recomputed_as_must_be():
    plan = planned("Llama-3.1-8B", lora={}, dataset={"maxLength": 8192}, compute={"deviceMemory": "48Gi"})
    assert 0 < plan.recomputed_layers < 32
    assert plan.gradient_checkpointing


@pytest.mark.parametrize("hardware", [{"deviceMemory": "80Gi"}, {}])
def test_a_70b_model_in_full_on_one_device_is_refused_with_what_would_fit(hardware):
    error = refusal("Llama-2-70b", compute=hardware, hardware=Hardware(node_bytes=2048 * GIB))
    assert error.reason == "DoesNotFit"
    assert "more devices, or lora with model.quantization 4bit" in error.message
    assert ", or lora," not in error.message


def test_each_cure_that_is_named_does_fit():
    compute = {"deviceMemory": "24Gi", "memory": "32Gi"}
    message = refusal("Llama-2-7b", compute=compute).message
    more = int(message.partition("It needs ")[2].split()[0])
    memory = message.partition("compute.memory ")[2].split()[0]
    assert ", or lora, " in message
    for cure in ({"lora": {}}, {"compute": {"devicesPerNode": 1 + more}}, {"compute": {"memory": memory}}):
        assert not planned("Llama-2-7b", **cure | {"compute": compute | cure.get("compute", {})}).doubtful


def test_a_setting_that_stands_in_the_way_is_named():
    compute = {"deviceMemory": "24Gi", "microBatchSize": 32, "gradientCheckpointing": False}
    error = refusal("Llama-3.2-1B", lora={}, compute=compute)
    assert "needs compute.microBatchSize and compute.gradientCheckpointing left unset" in error.message


def test_a_doubtful_job_is_tried():
    settings = {"lora": {}, "deepspeed": {"offload": "none"}}
    least = planned("Llama-2-7b", leaner_than=0, **settings).device_memory_bytes
    assert planned("Llama-2-7b", compute={"deviceMemory": str(least)}, **settings).doubtful


def test_an_offload_with_too_little_host_memory_is_told_apart_from_the_device():
    compute = {"deviceMemory": "80Gi", "memory": "32Gi"}
    error = refusal("Llama-2-7b", compute=compute, deepspeed={"offload": "optimizer"})
    assert error.reason == "PodMemoryTooSmall"
    assert "compute.memory is 32Gi" in error.message
    assert planned("Llama-2-7b", compute={"deviceMemory": "80Gi"}).host_memory_bytes > 100 * GIB


def test_on_a_cpu_the_pods_memory_is_the_devices():
    assert planned("Llama-3.2-1B", lora={}, compute={"accelerator": "cpu", "memory": "10Gi"}).gradient_checkpointing
    assert refusal("Llama-3.2-1B", compute={"accelerator": "cpu", "memory": "10Gi"}).reason == "PodMemoryTooSmall"


@pytest.mark.parametrize("seed", range(25))
def test_leaner_plans_keep_the_global_batch_and_what_was_set_and_soon_end(seed):
    random = Random(seed)
    compute = {"devicesPerNode": random.choice([1, 3, 8]), "deviceMemory": "141Gi"}
    compute |= random.choice([{}, {"microBatchSize": 2}, {"gradientCheckpointing": True}])
    changes = {"lora": random.choice([{}, None]), "compute": compute, "training": {"globalBatchSize": 96}}
    plans = [planned("Llama-3.2-1B", **changes)]
    while (plan := planned("Llama-3.2-1B", leaner_than=next_ceiling(plans[-1]), **changes)) != plans[-1]:
        assert plan.device_memory_bytes < plans[-1].device_memory_bytes
        assert 0 <= plan.micro_batch_size * plan.gradient_accumulation - 96 // compute["devicesPerNode"] < 8
        assert plan.micro_batch_size == compute.get("microBatchSize", plan.micro_batch_size)
        assert plan.recomputed_layers == 16 or "gradientCheckpointing" not in compute
        plans.append(plan)
    assert 1 < len(plans) <= 16


def test_a_plan_for_an_unknown_device_says_for_which_sizes_it_stands():
    plan = planned("Llama-3.1-8B", lora={}, dataset={"maxLength": 16384})
    assert plan.valid_for.holds(80 * GIB)
    assert not plan.valid_for.holds(40 * GIB)
    assert not plan.valid_for.holds(141 * GIB)
    assert planned("Llama-3.1-8B", Hardware(device_bytes=40 * GIB, source="attempt"), lora={}).valid_for is None


def test_only_a_long_run_on_a_gpu_is_compiled_unasked():
    def compiles(steps, **compute):
        return planned("Llama-3.2-1B", training={"maxSteps": steps}, compute=compute).compile

    assert compiles(10000)
    assert not (compiles(10) or compiles(10000, compile=False) or compiles(10000, accelerator="cpu"))


def node(name, memory="100Gi", devices=None, **labels):
    return Node(name, labels, {"memory": memory, **(devices or {"nvidia.com/gpu": "8"})})


H100 = node("h", pool="big", **{"nvidia.com/gpu.memory": "81559"})
L4 = node("l", pool="small", **{"cloud.google.com/gke-accelerator": "nvidia-l4"})
SLICED = node("s", devices={"nvidia.com/mig-3g.40gb": "2"}, **{"nvidia.com/mig-3g.40gb.memory": "40192"})
NOT_BIG = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["big"]}]}]}


@pytest.mark.parametrize(
    ("nodes", "changes", "mebibytes"),
    [
        ([H100, SLICED, node("cpu", devices={"cpu": "4"})], {}, 81559),
        ([H100, L4], {}, None),
        ([H100, node("silent")], {}, None),
        ([], {}, None),
        ([H100, L4], {"podTemplate": {"spec": {"nodeSelector": {"pool": "big"}}}}, 81559),
        (
            [H100, L4],
            {
                "podTemplate": {
                    "spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": NOT_BIG}}}
                }
            },
            22 * 1024,
        ),
        ([H100, SLICED], {"compute": {"resourceName": "nvidia.com/mig-3g.40gb"}}, 40192),
        ([H100], {"podTemplate": {"spec": {"affinity": "near"}}}, None),
    ],
)
def test_the_devices_memory_is_read_from_the_nodes_that_could_take_the_pods(nodes, changes, mebibytes):
    assert hardware_of(spec_of(**changes), nodes).device_bytes == (mebibytes and mebibytes * 2**20)


def test_under_zero_a_tied_embedding_has_two_whole_gradients():
    spec = spec_of(compute={"devicesPerNode": 2}, deepspeed={"stage": 2})
    tied = llama_facts("Llama-3.2-1B", spec)
    untied = tied.model_copy(update={"shape": tied.shape.model_copy(update={"tied": False})})
    overrides = read_overrides(spec, None, tied.global_batch_size)
    more, less = (make_plan(spec, facts, overrides).memory.communication for facts in (tied, untied))
    assert more - less == 128256 * 2048 * 2


def test_gradients_are_not_added_to_the_longest_row_which_comes_before_them():
    def peak(batch=2, **rows):
        facts = {"global_batch_size": batch, "heaviest_batches": []} | rows
        compute = {"microBatchSize": 1, "gradientCheckpointing": False, "deviceMemory": "141Gi"}
        return planned("Llama-3.2-1B", facts=facts, compute=compute).device_memory_bytes

    assert peak(longest_row=4000, second_longest_row=3900) == peak(longest_row=3900) < peak(longest_row=4000)
    assert peak(longest_row=8000, second_longest_row=100) == peak(batch=1, longest_row=8000)
