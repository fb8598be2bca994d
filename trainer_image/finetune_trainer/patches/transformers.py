"""Every use of a private name of torch, transformers, TRL or DeepSpeed, each behind a public one of ours.

tests/trainer/patches/test_private_api.py fails when an upgrade moves one.
"""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import Trainer as Mixin
else:  # so that importing this loads no library
    Mixin = object


def attention_of(config: Any) -> str:
    """The name of the attention function that a model's config selects."""
    return str(config._attn_implementation)


def set_attention(config: Any, name: str) -> None:
    """The public setter refuses models whose source it cannot read, and asks the Hub about unknown names."""
    config._attn_implementation = name


def experts_kernel_of(config: Any) -> str | None:
    name: str | None = config._experts_implementation
    return name


def set_experts_kernel(config: Any, name: str) -> None:
    config._experts_implementation = name


def set_up_compiler() -> None:
    from torch._dynamo import config
    from torch._inductor import config as inductor_config
    from torch.fx.experimental import _config

    config.specialize_float = True  # else it traces each layer twice, to find that an epsilon never changes
    # Two sizes that are equal by chance in the first batch would be taken for one, and compiled again when they part.
    _config.use_duck_shape = False
    inductor_config.fallback_random = True  # dropout then draws what it would uncompiled, so the proof can compare it


def compiler_error() -> type[Exception]:
    from torch._dynamo.exc import TorchDynamoException

    return TorchDynamoException  # type: ignore[no-any-return]


def one_dnn_linear(inputs: Any, weight: Any) -> Any:
    import torch

    return torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")


def temporary_kernels(namespace: str) -> Any:
    """A context with a library of kernels, which are taken back at its end."""
    from torch.library import _scoped_library

    return _scoped_library(namespace, "IMPL")


def use_triton_head(wanted: bool) -> None:
    """For the whole process. Without its Triton kernels, TRL's fused head takes the same tiles in plain torch."""
    from trl.kernels import chunked_logprob

    chunked_logprob._TRITON_AVAILABLE = wanted


def calls_another_package(function: Any) -> bool:
    """Whether transformers has put a package's kernel, such as fla's, in front of this function of a model's module."""
    is_wrapped = inspect.isfunction(function) and hasattr(function, "__wrapped__")
    return is_wrapped and bool(inspect.getclosurevars(function).nonlocals.get("is_new_implementation"))


def give_deepspeed_its_op(cpu_adam: Any) -> None:
    """It would compile one on the spot."""
    from deepspeed.ops.op_builder import CPUAdamBuilder

    CPUAdamBuilder._loaded_ops["cpu_adam"] = cpu_adam


def forget_unused_renamings(model: Any) -> None:
    """Saving undoes the renamings that loading made. Under ZeRO-3 it would undo the others too, and garble names."""
    if conversions := getattr(model, "_weight_conversions", None):
        model._weight_conversions = [each for each in conversions if each.was_used()]


def compile_chat_template(template: str) -> Any:
    """In the sandbox and with the filters that transformers renders it with."""
    from transformers.utils.chat_template_utils import _compile_jinja_template

    return _compile_jinja_template(template)


class TrainerHooks(Mixin):
    """For transformers' Trainer."""

    def after_optimizer_step(self, summed_loss: Any, grad_norm: Any, learning_rate: float | None) -> None:
        """Takes the place of Trainer's logging, evaluating and saving. It is called again as the epoch ends."""

    def to_device(self, inputs: Any) -> Any:
        return self._prepare_inputs(inputs)

    def save_optimizer(self, folder: Path) -> None:
        """With the scheduler and the loss scaler. DeepSpeed writes its whole checkpoint here."""
        self._save_optimizer_and_scheduler(str(folder))
        self._save_scaler(str(folder))

    def save_model_locally(self, folder: Path) -> None:
        self.save_model(str(folder), _internal_call=True)

    def load_weights(self, checkpoint: Path) -> None:
        self.state.best_model_checkpoint = str(checkpoint)
        self._load_best_model()

    def _load_rng_state(self, checkpoint: str | None) -> None:
        """Each step seeds itself."""

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """A tied weight is saved once, so its other name is not missing."""
        tied = getattr(self.model, "all_tied_weights_keys", {})
        missing = [name for name in load_result.missing_keys if name not in tied]
        super()._issue_warnings_after_load(load_result._replace(missing_keys=missing))

    def _maybe_log_save_evaluate(
        self, tr_loss: Any, grad_norm: Any, *_: Any, learning_rate: float | None = None, **__: Any
    ) -> None:
        self.after_optimizer_step(tr_loss, grad_norm, learning_rate)


class DpoHooks(Mixin):
    """For TRL's DPOTrainer, whose rows prepare has tokenized, and whose reference is kept with the run."""

    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset

    def _precompute_ref_logps(self, dataset: Any, *_: Any) -> Any:
        return dataset


class GrpoHooks(Mixin):
    """For TRL's GRPOTrainer, whose prompts prepare has tokenized."""

    tokens_before_sampling = 0

    def sample_and_score(self, rows: list[Any]) -> Any:
        """One completion for each row. Returns every rank's rewards, with a column for each function."""
        inputs = self._take(rows)
        prompts = [row["prompt"] for row in inputs]
        _, completion_ids, _, completions, *_ = self._generate(prompts)
        scores = self._calculate_rewards(inputs, prompts, completions, completion_ids)
        for unused in (self._metrics["eval"], self._pending_metrics, self._pending_extra_logs):
            unused.clear()
        return scores

    def completion_for_rewards(self, row: Any, completion: Any, ids: list[int]) -> Any:
        """`completion` is TRL's reading of `ids`: a text, or a list of one message."""
        return completion

    def after_scoring(self, scores: Any) -> None:
        """Gets every rank's rewards, with a column for each function and NaN for None. It may change them in place."""

    def take_trl_metrics(self) -> Any:
        """Lists of the values since the last call, by TRL's names."""
        theirs = self._metrics.pop("train")
        self._metrics["train"] = type(theirs)(list)
        return theirs

    def _take(self, rows: list[Any]) -> list[Any]:
        self._sampled_rows = rows
        return [{"prompt": row["prompt"], "columns": row["columns"]} for row in rows]

    def _tokenize_prompts(self, prompts: list[Any]) -> tuple[list[list[int]], None, dict[str, Any]]:
        return [row["input_ids"] for row in self._sampled_rows], None, {}

    def _calculate_rewards(self, inputs: list[Any], prompts: list[Any], completions: list[Any], ids: list[Any]) -> Any:
        completions = list(map(self.completion_for_rewards, self._sampled_rows, completions, ids))
        scores = super()._calculate_rewards(inputs, prompts, completions, ids)
        self.after_scoring(scores)
        return scores

    def _generate_single_turn(self, *arguments: Any, **options: Any) -> Any:
        """PEFT generates past the forward pass that accelerate has put under autocast, and its adapters need it."""
        with self.accelerator.autocast():
            return super()._generate_single_turn(*arguments, **options)

    def _generate_and_score_completions(self, inputs: list[Any]) -> Any:
        self.tokens_before_sampling = self.state.num_input_tokens_seen
        return super()._generate_and_score_completions(self._take(inputs))
