"""A few rows that are too long for the devices are dropped; what the plan does about length otherwise."""

import pytest

from finetune_api.quantities import GIB
from finetune_api.status.plan import Hardware
from finetune_operator.planning.advice import row_limit
from finetune_operator.planning.choice import Task
from finetune_operator.planning.deepspeed_input import read_overrides
from finetune_operator.planning.plan import DoesNotFitError, make_plan
from tests.operator.planning.test_fit import spec_of
from tests.support.published_shapes import llama_facts

MEASURED = Hardware(device_bytes=24 * GIB, source="attempt")
GRPO = {"method": "grpo", "grpo": {"rewards": [{"uri": "configmap://r/r.py", "function": "f"}]}}


def job(longest=120_000, lowest=900, model="Llama-3.1-8B", **changes):
    spec = spec_of(**{"lora": {}} | changes)
    facts = llama_facts(model, spec).model_copy(update={"longest_row": longest, "lowest_row_limit": lowest})
    return spec, facts, read_overrides(spec, None, facts.global_batch_size)


def doubtful(length, **changes):
    return make_plan(*job(length, **changes), MEASURED).doubtful


@pytest.mark.parametrize(("changes", "completion"), [({}, 0), ({"method": "dpo"}, 0), (GRPO, 256)])
def test_the_limit_is_the_longest_row_that_fits(changes, completion):
    changes = changes | {"model": "Llama-3.2-1B", "deepspeed": {"offload": "none"}}
    limit = row_limit(*job(1_000_000, **changes), MEASURED)
    assert not doubtful(limit + completion, **changes)
    assert doubtful(limit + completion + 1, **changes)


def test_no_row_is_dropped_if_all_fit():
    assert row_limit(*job(longest=2000), MEASURED) is None


@pytest.mark.parametrize("lowest", [None, 119_000])
def test_where_dropping_a_few_is_no_cure_the_refusal_names_a_max_length(lowest):
    assert row_limit(*job(lowest=lowest), MEASURED) is None
    with pytest.raises(DoesNotFitError, match=r"dataset\.maxLength \d+"):
        make_plan(*job(lowest=lowest), MEASURED)


def test_the_nodes_labels_cost_no_row_but_have_the_device_measured():
    labelled = Hardware(device_bytes=24 * GIB, source="nodes")
    longest = row_limit(*job(), MEASURED) + 500
    assert row_limit(*job(longest), labelled) is None
    assert make_plan(*job(longest), labelled).valid_for.least > 24 * GIB


def test_no_layer_is_recomputed_where_the_device_has_room_to_spare():
    spec, facts, overrides = job(longest=40, lowest=None, model="Llama-3.2-1B", training={"globalBatchSize": 2})
    assert make_plan(spec, facts, overrides).recomputed_layers == 0


@pytest.mark.parametrize(("multiple", "padded", "is_padding_free"), [(64, 128, False), ("auto", 100, True)])
def test_the_plan_counts_the_users_own_padding(multiple, padded, is_padding_free):
    spec, facts, _ = job(100, compute={"extraArgs": {"pad_to_multiple_of": multiple}})
    assert (Task(spec, facts).padded_row, Task(spec, facts).padding_free) == (padded, is_padding_free)
