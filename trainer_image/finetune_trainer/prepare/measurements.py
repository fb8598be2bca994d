"""Adds to the facts what a dry run of the whole model shows. With images, that run is also their trial."""

import logging
from pathlib import Path
from typing import Any

import torch

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason, gist
from finetune_api.status.facts import Facts, Shape
from finetune_trainer.data.images.image_file import IMAGE_COLUMN, ImageReader
from finetune_trainer.data.images.processing import ImageProcessor, is_floats, with_blank_images
from finetune_trainer.devices.device import DTYPES
from finetune_trainer.loop.collators import WithImages
from finetune_trainer.models.loading.towers import expose_base_model
from finetune_trainer.models.probing.activations import TowerCost, measure_layer_activations, measure_towers
from finetune_trainer.models.probing.dry_run import give_placeholder_weights
from finetune_trainer.prepare.base_model import BaseModel

logger = logging.getLogger(__name__)

_KEPT_BY_A_LLAMA = 14  # times its width
_FP32 = 4


def with_measurements(facts: Facts, base: BaseModel, heaviest_row: Json | None, folder: Path) -> Facts:
    """`heaviest_row` is the one with the most tokens of images, and `folder` has the prepared files."""
    assert facts.shape
    dtype, model = DTYPES[base.spec.expected_precision], base.skeleton()
    give_placeholder_weights(model, dtype)
    of_the_tower = _towers(base, model, heaviest_row, folder, dtype) if heaviest_row else {}
    of_the_layers = _layers(facts, facts.shape, model, dtype)
    return facts.model_copy(update={"shape": facts.shape.model_copy(update=of_the_tower | of_the_layers)})


def _layers(facts: Facts, shape: Shape, model: Any, dtype: torch.dtype) -> Json:
    padded = shape.attention != "paddingFree" or facts.images is not None
    try:
        kept = measure_layer_activations(model, facts.longest_row, padded=padded)
    except Exception as error:  # each architecture fails in ways of its own
        logger.warning(f"The layers' memory cannot be measured, so they are planned as a Llama's: {gist(error, 200)}")
        return {"activations_per_token": shape.activations_per_token + _KEPT_BY_A_LLAMA * facts.hidden_size}
    # The plan counts the normalizations by themselves, and the shape has what the adapters add.
    mean = shape.activations_per_token + max(0, round((kept.kept - shape.norms * _FP32) / dtype.itemsize))
    return {"activations_per_token": mean, "working": round(kept.working / dtype.itemsize)}


def _towers(base: BaseModel, model: Any, row: Json, folder: Path, dtype: torch.dtype) -> Json:
    from trl.trainer.sft_trainer import DataCollatorForLanguageModeling  # seconds to import, which a plan can spare

    processor = ImageProcessor(base.spec, base.folder)

    def run(images: Any, *rows: Json) -> tuple[TowerCost, int]:
        inputs = WithImages(DataCollatorForLanguageModeling(0), processor, images)(list(rows))
        # Their values do not matter, and memory that is never written to takes no room.
        pixels = {name: torch.empty(each.shape, dtype=dtype) for name, each in inputs.items() if is_floats(each)}
        del inputs["labels"]
        return measure_towers(model, inputs | pixels), sum(inputs[name].nbytes for name in pixels)

    small = {"input_ids": processor.small_image_ids, IMAGE_COLUMN: [0]}
    sizes = [ImageReader(folder)[number].size for number in row[IMAGE_COLUMN]]
    heaviest = {"input_ids": row["input_ids"][: row.get("chosen_length")], IMAGE_COLUMN: range(len(sizes))}
    try:
        expose_base_model(model)
        largest, pixel_bytes = with_blank_images(sizes, lambda images: run(images, heaviest))
        two, _ = run([processor.small_image], small, small)
        if not largest.calls:
            raise ValueError("they do not reach its tower.")
    except Exception as error:
        raise JobError(
            Reason.INVALID_MODEL,
            f"model.uri: {base.spec.model.uri} fails on a row's images, as its own processor gives them: "
            f"{gist(error, 300)} Check that the processor's files are this model's, or name another.",
        ) from error
    one, _ = run([processor.small_image], small)
    varies = len({one.calls, two.calls, largest.calls}) > 1
    return {"tower_bytes": largest.peak_bytes, "pixel_bytes": pixel_bytes, "tower_calls_vary": varies or None}
