"""Private names of transformers, and workarounds for it. Importing this loads no library."""

import inspect
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from transformers import Trainer

    Mixin: TypeAlias = Trainer
else:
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


def calls_another_package(function: Any) -> bool:
    """Whether transformers has put a package's kernel, such as fla's, in front of this function of a model's module."""
    is_wrapped = inspect.isfunction(function) and hasattr(function, "__wrapped__")
    return is_wrapped and bool(inspect.getclosurevars(function).nonlocals.get("is_new_implementation"))


def forget_unused_renamings(model: Any) -> None:
    """Saving undoes the renamings that loading made. Under ZeRO-3 it would undo the others too, and garble names."""
    if conversions := getattr(model, "_weight_conversions", None):
        model._weight_conversions = [each for each in conversions if each.was_used()]


def compile_chat_template(template: str) -> Any:
    """Compiles a template in the sandbox and with the filters that transformers renders it with."""
    from transformers.utils.chat_template_utils import _compile_jinja_template

    return _compile_jinja_template(template)


def leave_model_unwrapped(trainer: Any) -> None:
    """For a single rank, where Trainer would still wrap the model in DDP, which copies every gradient."""
    trainer.accelerator.prepare_model = partial(trainer.accelerator.prepare_model, evaluation_mode=True)


class TrainerHooks(Mixin):
    """Public names for the private methods of transformers' Trainer that the training loop calls or replaces."""

    def after_optimizer_step(self, summed_loss: Any, grad_norm: Any, learning_rate: float | None) -> None:
        """Takes the place of Trainer's logging, evaluating and saving. It is called again as the epoch ends."""

    def to_device(self, inputs: Any) -> Any:
        return self._prepare_inputs(inputs)

    def save_optimizer(self, folder: Path) -> None:
        """Saves the optimizer, the scheduler and the loss scaler. DeepSpeed writes its whole checkpoint here."""
        self._save_optimizer_and_scheduler(str(folder))
        self._save_scaler(str(folder))

    def save_model_locally(self, folder: Path) -> None:
        self.save_model(str(folder), _internal_call=True)

    def load_weights(self, checkpoint: Path) -> None:
        self.state.best_model_checkpoint = str(checkpoint)
        self._load_best_model()

    def _load_rng_state(self, checkpoint: str | None) -> None:
        """Nothing is loaded, since each step seeds itself."""

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """A tied weight is saved once, so its other name is not missing."""
        tied = getattr(self.model, "all_tied_weights_keys", {})
        missing = [name for name in load_result.missing_keys if name not in tied]
        super()._issue_warnings_after_load(load_result._replace(missing_keys=missing))

    def _maybe_log_save_evaluate(
        self, tr_loss: Any, grad_norm: Any, *_: Any, learning_rate: float | None = None, **__: Any
    ) -> None:
        self.after_optimizer_step(tr_loss, grad_norm, learning_rate)
