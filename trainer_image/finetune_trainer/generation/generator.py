"""The one way from prompts' tokens to answers' tokens: greedy, or sampled."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
import transformers
from transformers import BatchFeature, GenerationConfig

from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.generation.decoding import Choose, Decoded, Decoder, proved_attention
from finetune_trainer.generation.prompts import Prompt
from finetune_trainer.models.structure import without_peft

_PROBE = list(range(110, 122))
_PROBE_PADDING = 5
_GREEDY = {"do_sample": False, "num_beams": 1, "use_cache": True}
# These read at most which tokens a row has. Any other counts on all rows being equally far.
_PROCESSORS_FOR_ANY_SLOT = tuple(
    getattr(transformers, name)
    for name in (
        *(f"{each}LogitsWarper" for each in ("Temperature", "TopK", "TopP", "MinP")),
        *(f"{each}LogitsProcessor" for each in ("RepetitionPenalty", "SuppressTokens")),
    )
)


@dataclass
class Generator:
    """Answers prompts with a loaded model. Each answer ends with the token that stopped it, if one did.

    It uses a Decoder where that is proved to suit the model, and otherwise transformers' `generate` on padded rows.
    """

    model: Any
    device: str
    beat: Callable[[], None] = lambda: None
    processor: ImageProcessor | None = None
    is_sharded: bool = False  # then every rank must pass through the model as often as the others

    @property
    def stop_ids(self) -> list[int]:
        return list(self.model.generation_config.eos_token_id)

    @property
    def _positions(self) -> int:
        return getattr(self.model.config.get_text_config(), "max_position_embeddings", None) or 2**31

    def truncate(self, ids: list[int], new_tokens: int) -> list[int]:
        """Keeps the end of a prompt that would leave its answer no room. An empty prompt gets one token."""
        return ids[-self.room_before(new_tokens) :] or self.stop_ids[:1]

    def room_before(self, new_tokens: int) -> int:
        """The most tokens that a prompt may have."""
        return max(self._positions // 2, self._positions - new_tokens)

    def room_after(self, length: int, new_tokens: int) -> int:
        """How many of the new tokens fit after a prompt of that length."""
        return max(1, min(new_tokens, self._positions - length))

    def ignores_padding(self) -> bool:
        """Some recurrent layers read padded tokens, and some models count positions from the padding's start."""
        options = {"max_new_tokens": 2, "min_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
        alone, padded = (
            torch.stack(self._generate_greedily(prompts, **options).logits)[:, 0].float()
            for prompts in ([Prompt(_PROBE)], [Prompt(_PROBE), Prompt(_PROBE + _PROBE[:_PROBE_PADDING])])
        )
        rounding = 1e-3 if self.model.dtype == torch.float32 else 0.05
        return bool((alone - padded).abs().max() <= rounding * alone.abs().max())

    @cached_property
    def joins_rows_with(self) -> str | None:
        """The attention for joined rows that is proved on this model and device, if any."""
        return None if self.is_sharded else proved_attention(without_peft(self.model), self.device)

    @property
    def answers_continuously(self) -> bool:
        """Whether `greedy_as_finished` can be used, for prompts without images."""
        return self._greedy_choice is not None

    def greedy(self, prompts: list[Prompt], new_tokens: int, streamer: Any = None) -> list[list[int]]:
        """What transformers gives for each prompt alone. A batch that runs out of memory is halved."""
        width = _longest(prompts)
        new_tokens = self.room_after(width, new_tokens)
        if not any(each.images for each in prompts) and self.answers_continuously:
            passes = self.greedy_as_finished([each.ids for each in prompts], new_tokens, len(prompts), streamer)
            return [ids for _, ids in sorted(each for finished in passes for each in finished.items())]
        try:
            output = self._generate_greedily(prompts, max_new_tokens=new_tokens, streamer=streamer)
        except torch.OutOfMemoryError:
            if len(prompts) == 1 or self.is_sharded:
                raise
        else:
            return self._answers_in(output, width)
        half = len(prompts) // 2  # out here, where the error no longer holds the batch's tensors
        return self.greedy(prompts[:half], new_tokens) + self.greedy(prompts[half:], new_tokens)

    def greedy_as_finished(
        self, prompts: list[list[int]], new_tokens: int, slots: int, streamer: Any = None
    ) -> Iterator[dict[int, list[int]]]:
        """After each pass, the answers that it has finished, by their prompts' numbers. `slots` are under way at once.

        If they run out of memory, the open ones begin again in half as many. A `streamer` is for a single prompt.
        """
        assert self._greedy_choice
        left = dict(enumerate(prompts))
        if streamer:
            streamer.put(torch.tensor(prompts))
        while numbers := list(left):
            try:
                for rows in self._decode(list(left.values()), new_tokens, slots, self._greedy_choice):
                    finished = {numbers[each.number]: each.ids for each in rows if each.is_finished}
                    for number in finished:
                        del left[number]
                    if streamer:
                        streamer.put(torch.tensor(rows[0].ids[-1:]))
                    yield finished
            except torch.OutOfMemoryError:
                if not (slots := min(slots, len(numbers)) // 2):
                    raise
        if streamer:
            streamer.end()

    def sample(self, prompts: list[Prompt], config: GenerationConfig, pad_to_multiple_of: int = 1) -> list[list[int]]:
        """All at once, and with random numbers drawn as TRL draws them, so that a seed gives the same answers."""
        if (settings := self._settings_for_slots(generation_config=config)) is None:
            width = -(-_longest(prompts) // pad_to_multiple_of) * pad_to_multiple_of
            output = self._generate(prompts, width, config.pad_token_id, generation_config=config)
            return self._answers_in(output, width)
        processors, config = settings
        choose = partial(_sampled, processors, len(prompts)) if config.do_sample else partial(_likeliest, processors)
        passes = self._decode([each.ids for each in prompts], config.max_new_tokens, len(prompts), choose)
        finished = {each.number: each.ids for rows in passes for each in rows if each.is_finished}
        return [finished[number] for number in range(len(prompts))]

    @cached_property
    def _greedy_choice(self) -> Choose | None:
        room = self.room_after(1, 2**20)
        settings = self._settings_for_slots(**_GREEDY, max_new_tokens=room, pad_token_id=self.stop_ids[0])
        return settings and partial(_likeliest, settings[0])

    def _settings_for_slots(self, **options: Any) -> tuple[Any, Any] | None:
        """The logits processors and the config that `generate` would go by, or None if a Decoder cannot."""
        if not self.joins_rows_with:
            return None

        def settings(model: Any, input_ids: Any, logits_processor: Any, generation_config: Any, **_: Any) -> Any:
            return logits_processor, generation_config

        inputs = dict.fromkeys(("input_ids", "attention_mask"), torch.ones(1, 1, dtype=torch.long))
        processors, config = self.model.generate(**self.to_device(inputs), **options, custom_generate=settings)
        is_plain = config.get_generation_mode() in ("greedy_search", "sample") and not config.max_time
        are_known = all(isinstance(each, _PROCESSORS_FOR_ANY_SLOT) for each in processors)
        return (processors, config) if is_plain and are_known else None

    def _decode(self, prompts: list[list[int]], new_tokens: int, slots: int, choose: Choose) -> Iterator[list[Decoded]]:
        assert self.joins_rows_with
        decoder = Decoder(without_peft(self.model), self.device, self.joins_rows_with, prompts, slots, new_tokens)
        for rows in decoder.run(choose, self.stop_ids):
            self.beat()
            yield rows

    def _answers_in(self, output: torch.Tensor, width: int) -> list[list[int]]:
        stops, rows = self.stop_ids, output[:, width:].tolist()
        return [ids[: next((index + 1 for index, each in enumerate(ids) if each in stops), None)] for ids in rows]

    def _generate_greedily(self, prompts: list[Prompt], **options: Any) -> Any:
        options |= _GREEDY | {"pad_token_id": self.stop_ids[0]}
        return self._generate(prompts, _longest(prompts), None, **options)

    def _generate(self, prompts: list[Prompt], width: int, pad_id: int | None, **options: Any) -> Any:
        """With no `pad_id`, a row is padded with a token that it has anyway, which a repetition penalty would count."""
        rows = [each.ids for each in prompts]
        ids = torch.tensor([[row[0] if pad_id is None else pad_id] * (width - len(row)) + row for row in rows])
        mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows])
        inputs = {"input_ids": ids, "attention_mask": mask}
        if self.processor and any(each.images for each in prompts):
            inputs["input_ids"] = ids = ids.where(mask.bool(), self.stop_ids[0])  # the first may be an image's
            inputs |= self.processor.inputs_for([each.images for each in prompts], ids)
        with torch.no_grad():
            return self.model.generate(
                **self.to_device(inputs), synced_gpus=self.is_sharded, stopping_criteria=[self._heartbeat], **options
            )

    def to_device(self, inputs: dict[str, Any]) -> Any:
        """Moves a batch to the model's device, with its pixels in the model's dtype."""
        return BatchFeature(inputs).to(self.device, self.model.dtype)

    def _heartbeat(self, *_: Any, **__: Any) -> bool:
        """A stopping criterion that stops nothing. It reports each token, since an answer may outlast stallSeconds."""
        self.beat()
        return False


def _likeliest(processors: Any, history: torch.Tensor, logits: torch.Tensor, _: list[int]) -> torch.Tensor:
    scores: torch.Tensor = processors(history, logits)
    return scores.argmax(dim=-1)


def _sampled(processors: Any, count: int, history: Any, logits: torch.Tensor, numbers: list[int]) -> torch.Tensor:
    """It draws for all `count` rows, finished or not, so that a row's tokens do not depend on the others' lengths."""
    rows, shares = torch.tensor(numbers, device=logits.device), processors(history, logits).softmax(dim=-1)
    return torch.multinomial(shares.new_ones(count, shares.shape[1]).index_copy_(0, rows, shares), 1)[rows, 0]


def _longest(prompts: list[Prompt]) -> int:
    return max(len(each.ids) for each in prompts)
