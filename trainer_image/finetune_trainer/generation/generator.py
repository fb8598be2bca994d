"""Greedy answers in batches, equal to what `generate` gives for each prompt alone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from finetune_trainer.data.images.processing import ImageProcessor, is_floats
from finetune_trainer.loop.heartbeat import Heartbeat

_PROBE = list(range(110, 122))
_PROBE_PADDING = 5


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    images: list[Any] = field(default_factory=list)


@dataclass
class Generator:
    model: Any
    device: str
    beat: Callable[[], None] = lambda: None
    processor: ImageProcessor | None = None
    is_split: bool = False  # then every rank must pass through the model as often as the others

    @property
    def stop_ids(self) -> list[int]:
        return list(self.model.generation_config.eos_token_id)

    @property
    def positions(self) -> int:
        return getattr(self.model.config.get_text_config(), "max_position_embeddings", None) or 2**31

    def fitted(self, ids: list[int], new_tokens: int) -> list[int]:
        """The end of a prompt that would leave its answer no room."""
        return ids[-max(self.positions // 2, self.positions - new_tokens) :]

    def room_after(self, length: int, new_tokens: int) -> int:
        return max(1, min(new_tokens, self.positions - length))

    def ignores_padding(self) -> bool:
        """Some recurrent layers read padded tokens, and some models count positions from the padding's start."""
        options = {"max_new_tokens": 2, "min_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
        alone, padded = (
            torch.stack(self._generate(prompts, **options).logits)[:, 0].float()
            for prompts in ([Prompt(_PROBE)], [Prompt(_PROBE), Prompt(_PROBE + _PROBE[:_PROBE_PADDING])])
        )
        rounding = 1e-3 if self.model.dtype == torch.float32 else 0.05
        return bool((alone - padded).abs().max() <= rounding * alone.abs().max())

    def answers(self, prompts: list[Prompt], new_tokens: int, **options: Any) -> list[list[int]]:
        """Each ends with the token that stopped it, if one did."""
        longest = max(len(each.ids) for each in prompts)
        try:
            output = self._generate(prompts, max_new_tokens=self.room_after(longest, new_tokens), **options)
        except torch.OutOfMemoryError:
            if len(prompts) == 1 or self.is_split:
                raise
        else:
            return [self._until_its_end(each) for each in output[:, longest:].tolist()]
        half = len(prompts) // 2  # out here, where the error no longer holds the batch's tensors
        return self.answers(prompts[:half], new_tokens) + self.answers(prompts[half:], new_tokens)

    def _until_its_end(self, ids: list[int]) -> list[int]:
        stops = self.stop_ids
        return ids[: next((index + 1 for index, each in enumerate(ids) if each in stops), None)]

    def _generate(self, prompts: list[Prompt], **options: Any) -> Any:
        longest = max(len(each.ids) for each in prompts)
        # A repetition penalty counts the padding too, so a row is padded with a token that it has anyway.
        ids = torch.tensor([each.ids[:1] * (longest - len(each.ids)) + each.ids for each in prompts])
        mask = torch.tensor([[0] * (longest - len(each.ids)) + [1] * len(each.ids) for each in prompts])
        inputs = {"input_ids": ids, "attention_mask": mask}
        if self.processor and any(each.images for each in prompts):
            inputs["input_ids"] = ids = ids.where(mask.bool(), self.stop_ids[0])  # the first may be an image's
            inputs |= self.processor.inputs_for([each.images for each in prompts], ids)
        with torch.no_grad():
            return self.model.generate(
                **on_device(inputs, self.device, self.model.dtype),
                do_sample=False,
                num_beams=1,
                use_cache=True,
                pad_token_id=self.stop_ids[0],
                synced_gpus=self.is_split,
                stopping_criteria=[Heartbeat(self.beat)],
                **options,
            )


def on_device(inputs: dict[str, Any], device: str, dtype: torch.dtype) -> dict[str, Any]:
    return {
        name: each.to(device, dtype if is_floats(each) else None) if isinstance(each, torch.Tensor) else each
        for name, each in inputs.items()
    }
