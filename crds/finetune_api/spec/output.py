"""What a run writes and reports."""

from typing import Annotated

from pydantic import Field

from finetune_api.base import SpecPart
from finetune_api.spec.fields import OutputUri, Positive

MAX_SAMPLES = 16


class SamplePrompt(SpecPart):
    prompt: Annotated[str, Field(min_length=1, max_length=8192)]
    """What the user says."""


class Output(SpecPart):
    uri: OutputUri
    """The folder in which each run gets a folder of its own: pvc://claim/path, or a path on a volume of the pod."""
    samples: Annotated[list[SamplePrompt], Field(max_length=MAX_SAMPLES)] = []
    """Prompts that the model answers before and after training."""


class Checkpoints(SpecPart):
    every_minutes: Annotated[float, Field(gt=0)] = 15
    """Save when this long has passed since the last checkpoint."""
    every_steps: Positive | None = None
    """Also save at each multiple of this many steps."""
    keep: Positive = 2
    """How many of the newest checkpoints stay, besides the best."""
    use_best: bool = False
    """Save at each evaluation too, and deliver the weights with the lowest eval loss."""


class Reporting(SpecPart):
    every_steps: Positive = 10
    """Steps between two lines of metrics.jsonl."""
    eval_every_steps: Positive | None = None
    """Steps between two evaluations. With dataset.eval there is always one at the start and one at the end."""
