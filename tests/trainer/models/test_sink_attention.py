"""Attention in blocks gives gpt-oss what its eager attention does, and keeps no scores."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from finetune_trainer.models import sink_attention
from finetune_trainer.models.probing.activations import measure_layer_activations
from finetune_trainer.models.probing.dry_run import give_placeholder_weights
from finetune_trainer.patches.transformers import set_attention
from tests.support.families import FAMILIES


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.setattr(sink_attention, "QUERIES_IN_A_BLOCK", 12)  # beside a window of 16
    eager, ours = (AutoModelForCausalLM.from_pretrained(FAMILIES["gpt-oss"].build(tmp_path)) for _ in range(2))
    set_attention(ours.config, sink_attention.WITH_SINKS)
    return eager, ours


@pytest.mark.parametrize("padding", [slice(0), slice(30, None)])
def test_the_loss_and_the_gradients_are_eager_s(pair, padding):
    ids, mask = torch.arange(100).view(2, 50), torch.ones(2, 50, dtype=torch.long)
    mask[1, padding] = 0
    results = []
    for model in pair:
        loss = model(input_ids=ids, attention_mask=mask, labels=ids.where(mask.bool(), -100), use_cache=False).loss
        results.append((loss, *torch.autograd.grad(loss, model.parameters())))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


def test_it_generates_the_same_from_rows_that_are_padded_on_the_left(pair):
    ids, mask = torch.arange(10, 50).view(2, 20), torch.ones(2, 20, dtype=torch.long)
    mask[1, :7] = 0
    options = {"max_new_tokens": 10, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    eager, ours = (model.generate(ids, attention_mask=mask, **options).logits for model in pair)
    torch.testing.assert_close(ours, eager, atol=1e-4, rtol=1e-4)


def test_what_it_keeps_grows_with_the_length_alone(pair):
    def kept(model, length):
        storages = {}
        with torch.autograd.graph.saved_tensors_hooks(lambda t: storages.update({t.untyped_storage(): 0}), lambda t: t):
            model(input_ids=torch.ones(1, length, dtype=torch.long), use_cache=False)
        return sum(each.nbytes() for each in storages)

    eager, ours = (kept(model, 1200) / kept(model, 600) for model in pair)
    assert ours < 2.01 and eager > 3


def test_what_a_token_keeps_does_not_grow_with_its_row(tmp_path):
    config = AutoConfig.from_pretrained(FAMILIES["gpt-oss"].build(tmp_path))

    def kept(length):
        with torch.device("meta"):
            hollow = AutoModelForCausalLM.from_config(config)
        give_placeholder_weights(hollow, torch.float32)
        return measure_layer_activations(hollow, length, padded=True).kept

    assert kept(1001) == pytest.approx(kept(101), rel=0.02)
