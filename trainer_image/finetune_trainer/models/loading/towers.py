"""Keeps a model's towers from training, and lets TRL's loss reach its language model through them."""

from functools import partial
from typing import Any

import torch
from transformers import PreTrainedModel

from finetune_trainer.models.structure import towers_of


def freeze_towers(model: PreTrainedModel) -> None:
    """Freezes the towers, which text gives no gradient. They would get an optimizer's state and weight decay."""
    for path in towers_of(model):
        model.get_submodule(path).requires_grad_(False)


def set_frozen_towers_to_eval(model: PreTrainedModel) -> None:
    """Keeps frozen towers in eval mode and without gradients, so that they run as in a server."""
    towers = [model.get_submodule(path) for path in towers_of(model)]
    if any(weight.requires_grad for tower in towers for weight in tower.parameters()):
        return
    for tower in towers:
        tower.forward = torch.no_grad()(tower.forward)
        tower.eval().train = lambda mode=True, tower=tower: tower


def expose_base_model(model: PreTrainedModel) -> None:
    """Makes `base_model`, which TRL's loss runs, the model less its output layer. Llama 4's names no module."""
    if model.base_model is model:
        embedding = model.get_input_embeddings()
        holders = [
            each for each in model.modules() if isinstance(each, PreTrainedModel) and embedding in each.modules()
        ]
        if holders[-1] is not model:
            body = partial(_through_the_towers, model, holders[-1]) if towers_of(model) else holders[-1]
            vars(model)[model.base_model_prefix] = body  # past setattr, which would register it a second time


def _through_the_towers(model: PreTrainedModel, body: PreTrainedModel, **inputs: Any) -> Any:
    """The body's output. Called by itself, it would take the images and ignore them."""
    if "pixel_values" not in inputs:
        return body(**inputs)
    outputs = []
    with body.register_forward_hook(lambda _, __, output: outputs.append(output)):
        type(model).forward(model, **inputs, logits_to_keep=1)
    return outputs[0]
