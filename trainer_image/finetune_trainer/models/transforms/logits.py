"""Transforms of the output layer and its loss."""

import importlib.util
from functools import wraps
from types import MethodType
from typing import Any

import torch
from peft.utils.other import TrainableTokensWrapper

from finetune_api.status.plan import TOKENS_IN_A_BLOCK_OF_LOGITS, TOKENS_IN_A_SOFTMAX
from finetune_trainer.data.tokens.encoding import IGNORED
from finetune_trainer.models.transforms import ModelTransform, Target
from finetune_trainer.patches.torch import mix_in
from finetune_trainer.patches.trl import use_triton_head

_SCALES = ("logit_scale", "logits_scaling", "output_multiplier", "lm_head_multiplier")  # of the logits, in a config
_OUTPUTS = ("log_probs", "entropy", "log_sum_sq_probs")  # the run's method has asked for some of them


class _SummedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Any, head: Any, targets: Any, cap: float | None, with_gradients: bool) -> Any:
        weight, loss = head.to(states.dtype), states.new_zeros((), dtype=torch.float32)
        states_grad = torch.empty_like(states)
        head_grad = torch.zeros_like(head, dtype=torch.float32) if with_gradients and head.requires_grad else None
        for start in range(0, len(states), TOKENS_IN_A_BLOCK_OF_LOGITS):
            block = slice(start, start + TOKENS_IN_A_BLOCK_OF_LOGITS)
            logits = states[block] @ weight.T
            for some in zip(logits.split(TOKENS_IN_A_SOFTMAX), targets[block].split(TOKENS_IN_A_SOFTMAX), strict=True):
                loss += _loss_in_place(*some, cap, with_gradients)
            if with_gradients:
                torch.mm(logits, weight, out=states_grad[block])
                if head_grad is not None:
                    head_grad += logits.T @ states[block]
            del logits, some  # before the next block's are made
        ctx.save_for_backward(states_grad, head_grad)
        return loss

    @staticmethod
    def backward(ctx: Any, loss_grad: Any) -> Any:
        states_grad, head_grad = ctx.saved_tensors
        return states_grad * loss_grad, None if head_grad is None else head_grad.mul_(loss_grad), None, None, None


def _loss_in_place(logits: Any, targets: Any, cap: float | None, with_gradients: bool) -> Any:
    """Returns the summed loss, and leaves its gradient where the logits were. `cap` is Gemma's soft cap on them."""
    if cap:
        slope = logits.div_(cap).tanh_().square().neg_().add_(1)
        logits.mul_(cap)
    log_probs = logits.log_softmax(dim=-1, dtype=torch.float32)
    wanted = log_probs.gather(1, targets[:, None])
    if with_gradients:
        # The probabilities, less 1 for the target. That is subtracted before rounding, as it may be close.
        torch.exp(log_probs, out=logits).scatter_(1, targets[:, None], wanted.expm1().to(logits))
        if cap:
            logits *= slope
    return -wanted.sum()


class _HeadWithALoss:
    """The loss is taken in the output layer's own forward pass, around which ZeRO-3 gathers its weight."""

    def forward(self: Any, states: Any, *arguments: Any, targets: Any = None, cap: Any = None, **options: Any) -> Any:
        if targets is None:
            return super().forward(states, *arguments, **options)  # type: ignore[misc]
        kind, weight = states.device.type, self.weight
        states = states.to(torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype)
        with torch.autocast(kind, enabled=False):
            return _SummedLoss.apply(states, weight, targets, cap, torch.is_grad_enabled())


def _loss_of(model: Any, learned: torch.Tensor, targets: torch.Tensor, **inputs: Any) -> Any:
    states = model.base_model(**inputs, use_cache=False).last_hidden_state.flatten(0, 1).index_select(0, learned)
    cap = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
    return model.get_output_embeddings()(states, targets=targets, cap=cap)


def _rows_tokens(batch: dict[str, Any]) -> Any:
    """With a shared start in each row that has it."""
    return batch["input_ids"][0, batch["token_places"]] if "token_places" in batch else batch["input_ids"]


class LearnedLogits(ModelTransform):
    """SFT's loss on a GPU: the logits of the learned tokens alone, a block at a time, and only once.

    TRL's makes them again in the backward pass. The loss is a plain sum, so its gradient can be taken while a
    block's logits are at hand.
    """

    def why_not(self, target: Target) -> str | None:
        head = target.model.get_output_embeddings()
        if not target.plan.logits_once:
            return "It is not in the plan."
        if target.device.precision == "fp16":
            return "In fp16 a gradient must be taken from the scaled loss."
        scales = {getattr(target.model.config.get_text_config(), name, None) for name in _SCALES} - {None, 1}
        # A wrapper's weight has the rows that train, and passes gradients on. ZeRO-3 would not gather it.
        if isinstance(head, TrainableTokensWrapper) and not target.plan.layout.shards_weights:
            head = head.original_module
        is_plain = type(head) is torch.nn.Linear and head.bias is None and not scales
        return None if is_plain else "The output layer is more than a product."

    def apply(self, target: Target) -> None:
        """The model then returns its summed loss if it is called with `learned` and `targets`."""
        before = target.model.forward.__func__

        @wraps(before)  # generating checks its arguments against the signature
        def forward(self: Any, *arguments: Any, **inputs: Any) -> Any:
            if "learned" not in inputs:
                return before(self, *arguments, **inputs)
            # PEFT passes on its own defaults, such as labels=None.
            return {"loss": _loss_of(self, **{name: each for name, each in inputs.items() if each is not None})}

        target.model.forward = MethodType(forward, target.model)
        target.model.takes_learned_tokens = True
        mix_in(target.model.get_output_embeddings(), _HeadWithALoss)

    def checked_output(self, target: Target, batch: dict[str, Any]) -> torch.Tensor:
        """The summed loss, which the stock model takes from its own logits."""
        model, tokens = target.model, _rows_tokens(batch).flatten()
        learned = batch.get("attention_mask", tokens * 0 + 1).flatten().nonzero().flatten()[::2]
        targets = tokens[learned].roll(1)
        if getattr(model, "takes_learned_tokens", False):
            return model(**batch, learned=learned, targets=targets)["loss"]
        logits = type(model).forward(model, **batch, use_cache=False).logits.flatten(0, 1)[learned]
        return torch.nn.functional.cross_entropy(logits.float(), targets, reduction="sum")


class TritonHead(ModelTransform):
    """TRL's Triton kernels for tokens' log-probabilities, which it takes on a GPU wherever Triton is installed."""

    is_on_by_default = True

    def why_not(self, target: Target) -> str | None:
        if not target.device.traits.runs_cuda:
            return "It needs an NVIDIA GPU."
        if "learnedLogits" in target.applied:
            return "learnedLogits takes its place."
        return None if importlib.util.find_spec("triton") else "Triton is not installed."

    def apply(self, target: Target) -> None:
        use_triton_head(True)

    def disable(self, target: Target) -> None:
        use_triton_head(False)

    def checked_output(self, target: Target, batch: dict[str, Any]) -> torch.Tensor:
        use_triton_head("tritonHead" in target.applied)  # set for the process, so anew for each model
        labels = (tokens := _rows_tokens(batch)).masked_fill(tokens % 5 == 0, IGNORED)
        outputs = target.model(**batch, labels=labels, fused_lm_head=True)
        return torch.stack([each for name in _OUTPUTS if (each := getattr(outputs, name)) is not None])
