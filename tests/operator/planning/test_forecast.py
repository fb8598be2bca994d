import pytest

from finetune_api.catalog.cards import card_named
from finetune_api.identity import how_hash
from finetune_api.quantities import GIB
from finetune_api.spec import JobSpec
from finetune_api.status.facts import CpuRates
from finetune_api.status.plan import Hardware
from finetune_cli.display.plan import describe_forecast
from finetune_operator.planning.deepspeed_input import read_overrides
from finetune_operator.planning.nodes import Node, hardware_of
from finetune_operator.planning.plan import assumed_facts, make_plan
from tests.support.specs import manifest

H100 = Hardware(device_bytes=79 * GIB, source="nodes", card="H100")


def spec_of(**changes):
    return JobSpec.model_validate(manifest(**changes)["spec"])


def plan_of(hardware=H100, facts=None, **changes):
    spec = spec_of(**changes)
    known = assumed_facts(spec).model_copy(update={"total_steps": 1000} | (facts or {}))
    return make_plan(spec, known, read_overrides(spec, None, known.global_batch_size), hardware)


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("NVIDIA-H100-80GB-HBM3", "H100"),
        ("NVIDIA H100 PCIe", "H100 PCIe"),
        ("NVIDIA-A100-SXM4-80GB", "A100 80GB"),
        ("nvidia-tesla-a100", "A100"),
        ("NVIDIA A10G", "A10G"),
        ("NVIDIA-L40S", "L40S"),
        ("NVIDIA GH200 480GB", "GH200"),
        ("NVIDIA RTX A4000", None),
    ],
)
def test_a_card_is_known_by_its_label_or_its_drivers_name(label, name):
    assert getattr(card_named(label), "name", None) == name


def test_nodes_name_the_card_only_if_they_agree():
    nodes = [
        Node(name, {"nvidia.com/gpu.product": name}, {"nvidia.com/gpu": "8"}) for name in ("NVIDIA-L4", "Tesla-T4")
    ]
    assert [hardware_of(spec_of(), each).card for each in (nodes[:1], nodes)] == ["L4", None]


def test_the_cost_is_the_price_of_all_devices_for_the_forecast():
    plan = plan_of(compute={"devicesPerNode": 4, "pricePerDeviceHour": 2.5})
    assert plan.device_seconds == 4 * plan.seconds
    assert plan.cost == pytest.approx(2.5 * 4 * plan.seconds / 3600, abs=0.005)
    assert plan.forecast.least < plan.seconds < plan.forecast.most
    assert plan_of().cost is None


def test_a_slower_card_or_more_work_takes_longer():
    usual, a100 = plan_of().seconds, H100.model_copy(update={"card": "A100 80GB"})
    assert 1.5 * usual < plan_of(a100).seconds < 3.2 * usual
    assert plan_of(facts={"total_steps": 2000}).seconds > 1.5 * usual
    assert plan_of(facts={"eval_rows": 10_000}).seconds > usual
    assert plan_of(H100.model_copy(update={"device_bytes": 20 * GIB, "shared": True})).seconds > 3 * usual


def test_a_card_that_is_assumed_is_called_so_and_widens_the_range():
    assumed = plan_of(Hardware()).forecast
    assert assumed.basis == "the maker's figures for H100, which is assumed"
    assert assumed.most > plan_of().forecast.most
    selected = plan_of(Hardware(), podTemplate={"spec": {"nodeSelector": {"nvidia.com/gpu.product": "NVIDIA-H200"}}})
    assert selected.forecast.basis == "the maker's figures for H200"


def test_no_time_is_given_without_steps_or_for_a_cpu_that_was_not_probed():
    on_cpu = {"hardware": Hardware(), "compute": {"accelerator": "cpu"}}
    assert plan_of(facts={"total_steps": 0}).seconds is None
    assert plan_of(**on_cpu).seconds is None
    rates = CpuRates(cores=2, operations=10**11, bandwidth=10**10, import_seconds=5)
    assert plan_of(facts={"cpu_rates": rates}, **on_cpu).seconds > 1000


def test_a_price_restarts_nothing():
    priced = spec_of(compute={"pricePerDeviceHour": 2})
    assert how_hash(priced) == how_hash(spec_of())


def test_early_stopping_is_forecast_with_an_evaluation_in_each_epoch():
    facts = {"rows": 320, "global_batch_size": 32, "eval_rows": 1000}
    held_out = {"dataset": {"eval": {"rows": 1000}}}
    stopping = plan_of(facts=facts, training={"earlyStopping": {}}, **held_out)
    assert stopping.seconds == plan_of(facts=facts, reporting={"evalEverySteps": 10}, **held_out).seconds


def test_a_card_that_the_selector_names_is_planned_for_with_its_own_memory():
    on_a_t4 = {"spec": {"nodeSelector": {"cloud.google.com/gke-accelerator": "nvidia-tesla-t4"}}}
    assert plan_of(Hardware(), podTemplate=on_a_t4).device_memory_bytes < 15 * GIB
    assert plan_of(Hardware()).device_memory_bytes > 15 * GIB


def test_a_long_run_is_forecast_to_gain_from_compiling():
    long = {"facts": {"total_steps": 10_000}}
    assert plan_of(**long).seconds < plan_of(compute={"compile": False}, **long).seconds


def test_a_short_run_does_not_read_as_free_and_a_cards_range_is_called_unchecked():
    plan = plan_of().model_copy(update={"seconds": 9, "device_seconds": 9, "cost": 0.0})
    summary, _, doubt = describe_forecast(plan, on_cpu=False)
    assert summary == "About 9s, or under 0.01 device-hours; a cost of under 0.01."
    assert doubt.startswith("No run on an accelerator has checked that range.")


def test_the_guess_at_a_selected_cards_memory_refuses_nothing():
    of_40_or_80 = {"spec": {"nodeSelector": {"karpenter.k8s.aws/instance-gpu-name": "a100"}}}
    large = {"parameters": 3 * 10**9, "trainable_parameters": 3 * 10**9}
    plan = plan_of(Hardware(), large, podTemplate=of_40_or_80, compute={"memory": "16Gi"})
    assert 40 * GIB < plan.device_memory_bytes < 79 * GIB


def test_the_forecast_between_nodes_goes_by_the_network_that_the_pods_ask_for():
    def on_two_nodes(**pod):
        facts = {"parameters": 7 * 10**10, "trainable_parameters": 2 * 10**8, "layers": 80, "hidden_size": 8192}
        compute = {"nodes": 2, "devicesPerNode": 8, "microBatchSize": 1}
        return plan_of(facts=facts, lora={}, compute=compute, podTemplate={"spec": pod})

    trainer = {"name": "trainer", "resources": {"limits": {"rdma/hca_shared_devices_a": 1}}}
    tcp, unknown, rdma = on_two_nodes(), on_two_nodes(hostNetwork=True), on_two_nodes(containers=[trainer])
    assert [each.forecast.basis.rpartition("over ")[2] for each in (tcp, unknown, rdma)] == [
        "TCP",
        "an unknown network",
        "RDMA",
    ]
    assert 5 * rdma.seconds < unknown.seconds < tcp.seconds
    assert unknown.forecast.least < rdma.seconds
    assert unknown.forecast.most > tcp.seconds
