"""The one way from prompts' tokens to answers' tokens: greedy, or sampled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers import BatchFeature, GenerationConfig

from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.generation.prompts import Prompt

_PROBE = list(range(110, 122))
_PROBE_PADDING = 5


@dataclass
class Generator:
    """Answers a batch of prompts with a loaded model. Each answer ends with the token that stopped it, if one did."""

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

    def greedy(self, prompts: list[Prompt], new_tokens: int, streamer: Any = None) -> list[list[int]]:
        """What transformers gives for each prompt alone. A batch that runs out of memory is halved."""
        width = _longest(prompts)
        try:
            output = self._generate_greedily(
                prompts, max_new_tokens=self.room_after(width, new_tokens), streamer=streamer
            )
        except torch.OutOfMemoryError:
            if len(prompts) == 1 or self.is_sharded:
                raise
        else:
            return self._answers_in(output, width)
        half = len(prompts) // 2  # out here, where the error no longer holds the batch's tensors
        return self.greedy(prompts[:half], new_tokens) + self.greedy(prompts[half:], new_tokens)

    def sample(self, prompts: list[Prompt], config: GenerationConfig, pad_to_multiple_of: int = 1) -> list[list[int]]:
        """In one batch that is padded as TRL pads it, so that a seed gives the answers that it gives there."""
        width = -(-_longest(prompts) // pad_to_multiple_of) * pad_to_multiple_of
        return self._answers_in(self._generate(prompts, width, config.pad_token_id, generation_config=config), width)

    def _answers_in(self, output: torch.Tensor, width: int) -> list[list[int]]:
        stops, rows = self.stop_ids, output[:, width:].tolist()
        return [ids[: next((index + 1 for index, each in enumerate(ids) if each in stops), None)] for ids in rows]

    def _generate_greedily(self, prompts: list[Prompt], **options: Any) -> Any:
        options |= {"do_sample": False, "num_beams": 1, "use_cache": True, "pad_token_id": self.stop_ids[0]}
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


def _longest(prompts: list[Prompt]) -> int:
    return max(len(each.ids) for each in prompts)
