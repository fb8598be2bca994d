"""Rows that share their start give the logits and the gradients that they give alone."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import tests.support.cuda_stand_in.flash_on_a_cpu  # noqa: F401
from finetune_trainer.models.attention import IN_ONE_KERNEL, PADDING_FREE, PADDING_FREE_MODELS
from finetune_trainer.models.joined_rows import has_dropout, taking_joined_rows, with_shared_starts, without_padding
from tests.support.small_models import small_model
from tests.support.transforms import batch_of


def padded_rows():
    """With a short rest and a long one, a start within a start, a copy, and a row that shares nothing."""
    start, more, *rests = torch.randint(3, 64, (5, 20), generator=torch.Generator().manual_seed(0))
    parts = [[start, rests[0][:3]], [start, more, rests[1]], [rests[2]], [start, more, rests[0][:2]], [start], [start]]
    ids = pad_sequence(list(map(torch.cat, parts)), batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


def logits_and_gradients(model, inputs):
    logits = model(**inputs, use_cache=False).logits[padded_rows()["attention_mask"].bool()].float()
    direction = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0))
    weights = [each for each in model.parameters() if each.requires_grad]
    gradients = torch.autograd.grad(logits, weights, direction, materialize_grads=True)
    return logits.detach(), torch.cat([each.flatten() for each in gradients]).float()


def errors_of(model, attention):
    alone, inputs = logits_and_gradients(model, padded_rows()), without_padding(padded_rows(), share=True)
    assert inputs["input_ids"].shape == (1, 85)  # of 185
    with taking_joined_rows(model, attention):
        shared = logits_and_gradients(model, inputs)
    return [float((ours - theirs).norm() / theirs.norm()) for ours, theirs in zip(shared, alone, strict=True)]


@pytest.mark.parametrize("model_type", sorted(PADDING_FREE_MODELS))
def test_each_architecture_computes_the_same_with_its_starts_shared(model_type):
    assert max(errors_of(small_model(model_type).eval(), PADDING_FREE)) < 1e-4


@pytest.mark.parametrize("model_type", ["llama", "mistral"])
def test_the_flash_kernel_takes_more_keys_than_queries(model_type):
    assert max(errors_of(small_model(model_type, num_key_value_heads=2).half().eval(), IN_ONE_KERNEL)) < 1e-2


def test_a_batch_whose_rows_share_nothing_is_left_as_it_is():
    batch = batch_of((30, 25, 40))
    assert with_shared_starts(batch) is batch


@pytest.mark.parametrize(("model_type", "drops"), [("llama", False), ("gpt2", True), ("opt", True)])
def test_dropout_is_noticed_wherever_an_architecture_has_it(model_type, drops):
    assert has_dropout(small_model(model_type)) == drops
