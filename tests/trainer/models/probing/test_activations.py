"""What the dry run counts as kept."""

import torch

from finetune_trainer.models.probing.activations import kept_by_the_layers
from finetune_trainer.models.probing.dry_run import give_hollow_weights
from finetune_trainer.models.probing.shape import layers_of
from tests.trainer.training.test_fast_path import small_model


def test_what_leads_to_no_gradient_is_not_counted():
    def discard(_, inputs):
        inputs[0].sigmoid()

    plain, wasteful = small_model("llama"), small_model("llama")
    for layer in layers_of(wasteful):
        layer.mlp.register_forward_pre_hook(discard)
    for model in (plain, wasteful):
        give_hollow_weights(model, torch.float32)
    assert kept_by_the_layers(wasteful, 40, padded=False).kept == kept_by_the_layers(plain, 40, padded=False).kept
