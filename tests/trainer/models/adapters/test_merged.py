"""Adapters are merged for generating only where that changes no answer, and training gets its weights back."""

import copy

import pytest
import torch
from peft.tuners.lora import LoraLayer

from finetune_trainer.models.adapters.merged import merge_for_good, with_merged_copies
from tests.support.small_models import small_model
from tests.support.transforms import adapted

ROW = torch.arange(3, 30)[None]


def adapters_of(model):
    return sum(isinstance(each, LoraLayer) for each in model.modules())


@pytest.mark.parametrize("model_type", ["llama", "qwen2"])
def test_a_merged_model_gives_the_same_logits_and_a_training_one_is_left_as_it_was(model_type):
    model = adapted(small_model(model_type), "fp32")
    wanted, weights = model(ROW).logits, copy.deepcopy(model.state_dict())
    with with_merged_copies(model):
        assert adapters_of(model) == 0
        torch.testing.assert_close(model(ROW).logits, wanted, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    merge_for_good(model)
    assert adapters_of(model) == 0
    torch.testing.assert_close(model(ROW).logits, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("precision", "lora"), [("bf16", {}), ("fp32", {"use_dora": True})])
def test_an_adapter_that_a_plain_sum_would_change_stays_apart(precision, lora):
    model = adapted(small_model("llama"), precision, **lora).eval()
    merge_for_good(model)
    assert adapters_of(model) == 28
