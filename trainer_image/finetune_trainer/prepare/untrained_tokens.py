"""Finds the special tokens that the rows use and the base model never trained, such as a borrowed template's end.

Training pushes the output rows of all tokens that never occur the same way, so they end up almost equal, and no
adapter on the layers below can make one of them likelier than its twins. Their input rows stay noise, or decay to zero.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from finetune_api.protocol.job_file import JobFile
from finetune_trainer.data.tokens.token_files import TRAIN_FILE, read_batches
from finetune_trainer.export.merging.mergeable import loaded_names
from finetune_trainer.inputs.weight_rows import WeightRows
from finetune_trainer.models.adapters.lora import trains_whole_embeddings
from finetune_trainer.models.loading.tokenizer import own_chat_template
from finetune_trainer.prepare.base_model import BaseModel

# The cosine above which two rows are twins. Tuning moves a row very little: SmolLM2-135M's <|im_end|> has 0.9999 with
# the unused tokens, and that of its Instruct model still 0.991. So a token of the model's own template needs more.
_TWINS, _TWINS_IN_ITS_OWN_TEMPLATE = 0.95, 0.997
_FEWEST_TWINS = 2
_VANISHED = 0.01  # of the median row's length
_ROWS_AT_EACH_END = 512  # of the vocabulary, where bytes that never occur and spare rows are


def find_untrained_tokens(
    job: JobFile, base: BaseModel, tokenizer: Any, added_ids: list[int], prepared: Path
) -> list[int]:
    """Their ids. There are none to find where the embeddings train whole."""
    if not job.spec.lora or added_ids:
        return []
    skeleton = base.skeleton()
    size = skeleton.config.get_text_config().vocab_size
    special = {
        index: token.content
        for index, token in tokenizer.added_tokens_decoder.items()
        if index < size and token.content.strip(" \t\r\n\u2581")  # Gemma lists runs of white space among them
    }
    read, learned = _tokens_in_the_rows(prepared / TRAIN_FILE, special)
    if job.spec.method_traits.generates:  # its rows have no answers, and each one that it samples must end
        learned |= {tokenizer.eos_token_id} & special.keys()
    read.discard(getattr(base.config, "image_token_id", None))  # an image takes the place of its embedding
    if not (read or learned) or trains_whole_embeddings(job.spec.lora, skeleton, base.adapter_folder):
        return []
    ids = sorted({*special, *range(size)[:_ROWS_AT_EACH_END], *range(size)[-_ROWS_AT_EACH_END:]})
    if (embeddings := _embeddings(job, base, skeleton, ids)) is None:
        return []
    template = own_chat_template(job, base.folder, tokenizer)
    limits = {each: _TWINS_IN_ITS_OWN_TEMPLATE if special[each] in template else _TWINS for each in read | learned}
    return untrained_among(*embeddings, ids, learned, limits)


def untrained_among(
    inputs: torch.Tensor, outputs: torch.Tensor, ids: list[int], learned: set[int], limits: dict[int, float]
) -> list[int]:
    """The two embeddings have a row for each of `ids`. `limits` has the cosine of a twin, for each token in use."""

    def twins(rows: torch.Tensor, token: int) -> set[int]:
        cosines = torch.cosine_similarity(rows, rows[ids.index(token)], dim=-1)
        return {ids[place] for place in (cosines > limits[token]).nonzero().flatten().tolist()} - {token}

    def vanished(rows: torch.Tensor) -> set[int]:
        lengths = rows.norm(dim=1)
        return {ids[place] for place in (lengths < _VANISHED * lengths.median()).nonzero().flatten().tolist()}

    cannot_be_generated = {each for each in learned if len(twins(outputs, each)) >= _FEWEST_TWINS} | (
        learned & vanished(outputs)
    )
    have_input_twins = {each for each in limits if len(twins(inputs, each)) >= _FEWEST_TWINS}
    blank = limits.keys() & vanished(inputs)
    # A token that is only read does its job as a delimiter, unless it is blank or looks like another that the rows use.
    confused = {each for each in have_input_twins if twins(inputs, each) & limits.keys()}
    return sorted(cannot_be_generated | have_input_twins | blank) if cannot_be_generated or blank or confused else []


def _tokens_in_the_rows(path: Path, among: Collection[int]) -> tuple[set[Any], set[int]]:
    """Those that occur at all, and those that get a loss."""
    searched, found = np.array(sorted(among), np.int32), {"input_ids": set[int](), "labels": set[int]()}
    for batch in read_batches(path) if among else ():
        for column in found.keys() & batch.schema.names:
            tokens = batch[column].flatten().to_numpy()
            found[column].update(np.unique(tokens[np.isin(tokens, searched, kind="table")]).tolist())
    return found["input_ids"], found["labels"]


def _embeddings(job: JobFile, base: BaseModel, skeleton: Any, ids: list[int]) -> tuple[Any, Any] | None:
    """Those rows of the input and of the output embedding. None if the files do not have them as plain matrices."""
    weights = WeightRows(job, base.record)
    files, parameters = weights.files_by_name(), dict(skeleton.named_parameters(remove_duplicate=False))
    stored = {id(parameters.get(loaded)): name for name, loaded in loaded_names(skeleton, files).items()}
    layers = (skeleton.get_input_embeddings(), skeleton.get_output_embeddings())
    names = [stored.get(id(getattr(layer, "weight", layer))) for layer in layers]
    rows = {name: weights.read(files[name], name, ids) for name in set(names) if name}
    inputs, outputs = (rows.get(name or "") for name in names)
    return None if inputs is None or outputs is None else (inputs, outputs)
