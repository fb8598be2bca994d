"""The class that a model is loaded as. Its own keeps the names of the weights that a server expects."""

from typing import Any

from transformers import AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
)

from finetune_trainer.run.records import AutoClass

AUTO_CLASSES: dict[AutoClass, Any] = {
    "AutoModelForCausalLM": AutoModelForCausalLM,
    "AutoModelForImageTextToText": AutoModelForImageTextToText,
}
MODEL_MAPPINGS: dict[AutoClass, Any] = {
    "AutoModelForCausalLM": MODEL_FOR_CAUSAL_LM_MAPPING,
    "AutoModelForImageTextToText": MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
}


def own_class(config: Any) -> AutoClass:
    """The class that loads the whole model. AutoModelForCausalLM refuses most image models, or drops their tower."""
    with_images = MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.get(config.model_type)
    for_text = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type)
    is_for_text = (
        with_images in (None, for_text)
        or for_text in (config.architectures or [])
        or "AutoModelForCausalLM" in getattr(config, "auto_map", {})
        or getattr(config, "is_encoder_decoder", False)  # which that class refuses, as it should
    )
    return "AutoModelForCausalLM" if is_for_text else "AutoModelForImageTextToText"


def takes_images(config: Any, auto_class: AutoClass) -> bool:
    """Whether that class loads the model with its tower."""
    with_images = MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.get(config.model_type)
    is_whole = auto_class != "AutoModelForCausalLM" or with_images == MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(
        config.model_type
    )
    return bool(with_images and is_whole and config.get_text_config() is not config)


def has_a_class_for_text_alone(config: Any) -> bool:
    return config.model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
