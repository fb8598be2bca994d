"""One way to run a job, and what follows from it for both memory and speed."""

import math
from dataclasses import dataclass
from functools import cached_property

from finetune_api.base import Json
from finetune_api.spec import JobSpec
from finetune_api.spec.compute import Offload
from finetune_api.status.facts import Facts, Shape, SharedStarts
from finetune_api.status.plan import GATHERED_PARAMETERS, Layout


@dataclass(frozen=True)
class Choice:
    """The settings that trade speed for memory."""

    layout: Layout
    offload: Offload
    micro_batch_size: int
    recomputed_layers: int


@dataclass(frozen=True)
class Task:
    """What is to be trained, and on how many devices."""

    spec: JobSpec
    facts: Facts

    @cached_property
    def shape(self) -> Shape:
        return self.facts.shape or _like_a_llama(self.facts)

    @cached_property
    def on_cpu(self) -> bool:
        return self.spec.compute.device.is_host

    @cached_property
    def generates(self) -> bool:
        return self.spec.method_traits.generates

    @cached_property
    def value_bytes(self) -> int:
        return 4 if self.spec.expected_precision == "fp32" else 2

    @cached_property
    def quantization(self) -> str:
        stored_as = self.facts.stored_as
        return stored_as if stored_as in ("4bit", "8bit") else self.spec.model.quantization

    @cached_property
    def pads_to_multiple_of(self) -> int | None:
        """The user's own pad_to_multiple_of. TRL's "auto" counts as unset."""
        multiple = self.spec.extra_args.get("pad_to_multiple_of")
        return multiple if isinstance(multiple, int) and multiple > 0 else None

    @cached_property
    def padding_free(self) -> bool:
        compute, extra = self.spec.compute, self.spec.extra_args
        # NEFTune scales its noise by the sequence's length.
        needs_rows = extra.get("neftune_noise_alpha") or compute.device.needs_fixed_shapes
        wants_padding = compute.attention in ("sdpa", "eager") or extra.get("padding_free") is False
        is_free = not (needs_rows or wants_padding or self.pads_to_multiple_of)
        # GRPO's completions come padded, and are joined only for the sake of their shared prompt.
        is_worth_it = self._may_share_starts or not self.spec.method_traits.is_rewarded
        return is_free and self.shape.attention == "paddingFree" and is_worth_it

    @cached_property
    def _may_share_starts(self) -> bool:
        """Dropout gives each row's start values of its own, and the experts' balance counts it in every row."""
        has_dropout = self.shape.has_dropout or (self.spec.lora and self.spec.lora.dropout)
        return self.facts.shared_starts is not None and not (has_dropout or self._balances_experts)

    def shared_starts(self, choice: Choice) -> SharedStarts | None:
        """What the rows share, if they do so with this choice."""
        can_share = self.padding_free and self._may_share_starts and choice.layout.sequence_parallel == 1
        return self.facts.shared_starts if can_share else None

    def start_tokens(self, choice: Choice) -> float:
        """The tokens that a row shares with its neighbour, on average."""
        if not (shared := self.shared_starts(choice)):
            return 0
        rows = self.facts.global_batch_size
        if self.generates:
            return shared.alone / rows - self.spec.sampled_tokens
        return (shared.alone - shared.together) / max(1, rows - 1)

    def computed_tokens(self, choice: Choice) -> float:
        """The tokens of a step that pass through the layers. Each micro batch computes a shared start anew."""
        if not (shared := self.shared_starts(choice)):
            return self.tokens_per_step
        batches = self.accumulation(choice) * choice.layout.data_parallel
        starts = batches * (self._prompts_in(choice.micro_batch_size) if self.generates else 1)
        return shared.alone - self.start_tokens(choice) * max(0, self.facts.global_batch_size - starts)

    def _prompts_in(self, completions: int) -> int:
        """The most prompts that so many neighbouring completions have."""
        group = self.spec.samples_per_row
        is_aligned = completions % group == 0 or group % completions == 0
        return -(-completions // group) if is_aligned else -(-(completions - 1) // group) + 1

    @cached_property
    def attends_in_blocks(self) -> bool:
        """Whether attention goes by blocks. Its mask tells padding from tokens, but no packed row from the next."""
        spec = self.spec
        takes_ours = spec.compute.attention != "eager" and not spec.compute.device.needs_fixed_shapes
        return bool(self.shape.attends_in_blocks) and takes_ours and spec.dataset.packing != "whole"

    @cached_property
    def tokens_per_step(self) -> int:
        return self.facts.tokens_per_step or self.facts.global_batch_size * self.padded_row

    @cached_property
    def padded_row(self) -> int:
        """The tokens of the longest row, with each of its sequences padded."""
        multiple = self.pads_to_multiple_of or 1
        return -(-self.facts.longest_row // multiple) * multiple * self.spec.method_traits.sequences_per_row

    @cached_property
    def gathers_to_generate(self) -> bool:
        return bool(self.spec.extra_args.get("ds3_gather_for_generation", self.facts.parameters <= GATHERED_PARAMETERS))

    @cached_property
    def without_longest_row(self) -> "Task":
        """The task as a step's later micro batches see it: the longest row is always in the first."""
        facts = self.facts
        length = min(facts.second_longest_row or facts.longest_row, facts.longest_row)
        if length == facts.longest_row:
            return self

        def lighter(known: Facts | SharedStarts) -> Json:
            return {"heaviest_batches": [min(each, 2**n * length) for n, each in enumerate(known.heaviest_batches)]}

        shared = facts.shared_starts and facts.shared_starts.model_copy(update=lighter(facts.shared_starts))
        changes = lighter(facts) | {"longest_row": length, "shared_starts": shared}
        return Task(self.spec, facts.model_copy(update=changes))

    def rows_per_device(self, layout: Layout) -> int:
        """The rows of a step that a device has a part in."""
        return -(-self.facts.global_batch_size // layout.data_parallel)

    def accumulation(self, choice: Choice) -> int:
        return -(-self.rows_per_device(choice.layout) // choice.micro_batch_size)

    def whole_logits(self, choice: Choice) -> bool:
        """Whether the loss takes all logits at once: faster on a CPU, but larger, so it goes with the activations."""
        return self.on_cpu and not (choice.recomputed_layers or self.generates or self._balances_experts)

    @cached_property
    def logits_once(self) -> bool:
        """Whether a GPU takes the loss's gradient along with the loss. That needs a plain sum."""
        spec, extra = self.spec, self.spec.extra_args
        is_plain = extra.get("loss_type", "nll") == "nll" and not extra.get("label_smoothing_factor")
        is_a_sum = spec.method_traits.has_own_loss and is_plain and not self._balances_experts
        return spec.compute.device.runs_cuda and is_a_sum

    def gathers_within_layers(self, choice: Choice) -> bool:
        """Whether ZeRO-3 gathers a layer's weights module by module, which keeps the layer from being fused."""
        return choice.layout.shards_weights and self.shape.attention != "paddingFree"

    @cached_property
    def _balances_experts(self) -> bool:
        coefficient = self.spec.extra_args.get("router_aux_loss_coef")
        return bool(self.shape.balances_experts if coefficient is None else coefficient)

    def heaviest_tokens(self, choice: Choice, *, repeats: bool = False) -> int:
        """The most tokens that one device has in any micro batch of the run, with padding.

        A shared start counts once, or with `repeats` for each of its rows.
        """
        rows = -(-self.rows_per_device(choice.layout) // self.accumulation(choice))
        shared = None if repeats else self.shared_starts(choice)
        if shared and self.generates:
            sampled = self.spec.sampled_tokens
            return rows * sampled + self._prompts_in(rows) * (self.facts.longest_row - sampled)
        return -(-self._tokens_in(rows, (shared or self.facts).heaviest_batches) // choice.layout.sequence_parallel)

    def _tokens_in(self, rows: int, known: list[int]) -> int:
        if not (self.padding_free and known):
            return rows * self.padded_row
        below = min(int(math.log2(rows)), len(known) - 1)
        per_row = (known[below + 1] - known[below] if below + 1 < len(known) else known[below]) / 2**below
        return int(known[below] + (rows - 2**below) * per_row)


def _like_a_llama(facts: Facts) -> Shape:
    hidden, layers = facts.hidden_size, max(1, facts.layers)
    return Shape(
        vocabulary=32000,
        tied=False,
        heads=hidden // 128,
        attention="fused",
        activations_per_token=14 * hidden,
        norms=2 * hidden,
        inputs=7 * hidden,
        adapter_inputs=10 * hidden,
        adapter_shared_inputs=7 * hidden,
        linear_sides=20 * hidden * layers,
        quantizable=max(0, facts.parameters - 64000 * hidden),
        active=facts.parameters,
        largest_layer=facts.parameters // layers,
    )
