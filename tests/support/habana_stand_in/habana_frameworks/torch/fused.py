"""The fused kernels. They refuse what the real ones would get wrong."""

import torch

from habana_frameworks import note


class FusedSDPA:
    @staticmethod
    def apply(
        q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, softmax_mode="None", recompute_mode=None, /
    ):
        assert q.dtype == k.dtype == v.dtype
        assert attn_mask is None or (attn_mask.dtype == q.dtype and attn_mask.ndim == 4 and not is_causal)
        if not torch.compiler.is_compiling():
            note("FusedSDPA", rows=len(q), length=q.shape[2], masked=attn_mask is not None, dtype=str(q.dtype))
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=True
        )


class FusedClipNorm:
    def __init__(self, parameters, max_norm):
        self._dtype, self._max_norm = next(iter(parameters)).dtype, max_norm

    def clip_norm(self, parameters):
        note("FusedClipNorm")
        weights = [each for each in parameters if each.grad is not None]
        assert {each.grad.dtype for each in weights} == {self._dtype}
        return torch.nn.utils.clip_grad_norm_(weights, self._max_norm).reshape(1)


class FusedAdamW(torch.optim.Optimizer):
    """Like the real one it counts calls for each group. Unlike it, it adds eps where torch does, so runs compare."""

    def __init__(
        self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-6, weight_decay=0.0, bias_correction=True, moments_dtype=None
    ):
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure=None):
        note("FusedAdamW")
        for group in self.param_groups:
            if weights := [each for each in group["params"] if each.grad is not None]:
                assert len({each.dtype for each in weights}) == 1
                group["step"] = group.get("step", 0) + 1
                for weight in weights:
                    self._update(weight, self.state[weight], group)

    def _update(self, weight, state, group):
        if not state:
            state.update(step=0, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
        first, second = group["betas"]
        mean = state["exp_avg"].lerp_(weight.grad, 1 - first) / (1 - first ** group["step"])
        square = state["exp_avg_sq"].lerp_(weight.grad.square(), 1 - second) / (1 - second ** group["step"])
        weight -= group["lr"] * (group["weight_decay"] * weight + mean / (square.sqrt() + group["eps"]))
