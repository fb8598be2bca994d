"""The adapter's configuration."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from peft import LoraConfig
from transformers import PreTrainedModel

from finetune_api.reasons import JobError, Reason, did_you_mean
from finetune_api.spec.tuning import Lora
from finetune_trainer.models.adapters.first_adapter import config_of
from finetune_trainer.models.adapters.targets import (
    ALL_LINEAR,
    check_targets,
    matches,
    names_only_the_head,
    target_language_model,
)
from finetune_trainer.models.adapters.token_rows import can_train_rows, token_ids_of
from finetune_trainer.models.extra_args import check_against_dataclass
from finetune_trainer.patches.peft import patch_trainable_tokens


def lora_config(
    lora: Lora,
    model: PreTrainedModel,
    first_adapter: Path | None = None,
    *,
    train_embeddings: bool,
    untrained_ids: Sequence[int] = (),
    language_model_only: bool = True,
) -> LoraConfig:
    """PEFT's config for the spec, or that of lora.from in `first_adapter`. The rows of `untrained_ids` train too."""
    patch_trainable_tokens()
    paths, tied = embedding_paths(model), _is_tied(model)
    if lora.from_ and first_adapter:
        config = config_of(lora, first_adapter)
        if any(names_only_the_head(name, model) for name in config.target_modules or []):
            raise JobError(
                Reason.INVALID_MODEL,
                f"lora.from.uri: {lora.from_.uri} has an adapter on the output layer, which the loss would not see. "
                "Merge it into its model, and name that in model.uri.",
            )
        if untrained_ids and not _try_to_train_rows(config, model, untrained_ids):
            raise JobError(
                Reason.INVALID_SPEC,
                "The rows use tokens that model.uri never trained, and the adapter in lora.from cannot take their "
                "embeddings. Merge it, name the result in model.uri, and remove lora.from.",
            )
        return config
    # The losses read the output layer's weight past any adapter, so it trains whole instead.
    heads = [name for name in lora.target_modules if names_only_the_head(name, model)]
    targets, whole = [name for name in lora.target_modules if name not in heads], [*lora.modules_to_save, *heads]
    names_an_embedding = any(_matches(name, paths) for name in whole)
    if untrained_ids and (names_an_embedding or not _takes_rows(targets, model)):
        train_embeddings = True
    # Of two embeddings that are one weight, neither trains alone.
    if train_embeddings := train_embeddings or (tied and names_an_embedding):
        whole = [name for name in whole if not _matches(name, paths)] + [path.rpartition(".")[2] for path in paths]
    lora = lora.model_copy(update={"target_modules": targets})
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.r,
        lora_alpha=int(lora.alpha) if lora.alpha == int(lora.alpha) else lora.alpha,  # servers expect a whole number
        lora_dropout=lora.dropout,
        target_modules=ALL_LINEAR if lora.target_modules == [ALL_LINEAR] else list(lora.target_modules),
        modules_to_save=list(dict.fromkeys(whole)) or None,
        ensure_weight_tying=tied and train_embeddings,
        **lora.extra_args,
    )
    if language_model_only:
        target_language_model(config, lora, model)
    if untrained_ids and not train_embeddings:
        _try_to_train_rows(config, model, untrained_ids)
    return config


def embedding_paths(model: PreTrainedModel) -> list[str]:
    """The paths of the input and the output embedding."""
    embeddings = (model.get_input_embeddings(), model.get_output_embeddings())
    return [name for name, module in model.named_modules() if module in embeddings]


def trains_whole_embeddings(lora: Lora, model: PreTrainedModel, first_adapter: Path | None) -> bool:
    """Whether the spec already has every row of the output layer train."""
    config = lora_config(lora, model, first_adapter, train_embeddings=False, language_model_only=False)
    paths = embedding_paths(model)
    return any(_matches(name, paths if _is_tied(model) else paths[-1:]) for name in config.modules_to_save or [])


def _is_tied(model: PreTrainedModel) -> bool:
    return model.get_input_embeddings().weight is model.get_output_embeddings().weight


def _takes_rows(other_names: Iterable[str], model: PreTrainedModel) -> bool:
    """Whether single rows can train. PEFT cannot do that in a layer that has an adapter, or trains whole."""
    return can_train_rows(model) and not any(_matches(name, embedding_paths(model)) for name in other_names)


def _try_to_train_rows(config: LoraConfig, model: PreTrainedModel, token_ids: Sequence[int]) -> bool:
    """Adds those tokens to the config's trainable rows, after any that it has. Returns False if it cannot."""
    if not _takes_rows([*(config.target_modules or []), *(config.modules_to_save or [])], model):
        return False
    paths = embedding_paths(model)[: 1 if _is_tied(model) else None]  # PEFT ties the output layer's rows itself
    config.trainable_token_indices = {
        path: list(dict.fromkeys([*token_ids_of(config.trainable_token_indices, path), *token_ids])) for path in paths
    }
    return True


def check_lora(lora: Lora, model: PreTrainedModel) -> None:
    check_against_dataclass("lora", lora.extra_args, LoraConfig, "PEFT's LoraConfig")
    check_targets(lora, model)
    paths = [name for name, module in model.named_modules() if name and next(module.parameters(), None) is not None]
    for name in lora.modules_to_save:
        if not _matches(name, paths):
            valid = sorted(part for part in {path.rpartition(".")[2] for path in paths} if not part.isdigit())
            raise JobError(
                Reason.INVALID_SPEC,
                f"lora.modulesToSave: {name} is no module of this model.{did_you_mean(name, valid)} "
                f"Valid: {', '.join(valid)}.",
            )


def _matches(name: str, paths: list[str]) -> bool:
    return any(matches([name], path) for path in paths)
