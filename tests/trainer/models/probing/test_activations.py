"""What the dry run counts as kept."""

import torch

from finetune_trainer.models.probing.activations import measure_layer_activations
from finetune_trainer.models.probing.dry_run import give_placeholder_weights
from finetune_trainer.models.structure import layers_of
from tests.support.small_models import small_model


def test_what_leads_to_no_gradient_is_not_counted():
    def discard(_, inputs):
        inputs[0].sigmoid()

    plain, wasteful = small_model("llama"), small_model("llama")
    for layer in layers_of(wasteful):
        layer.mlp.register_forward_pre_hook(discard)
    for model in (plain, wasteful):
        give_placeholder_weights(model, torch.float32)
    assert (
        measure_layer_activations(wasteful, 40, padded=False).kept
        == measure_layer_activations(plain, 40, padded=False).kept
    )
