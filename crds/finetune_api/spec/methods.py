"""The settings of the methods that learn from preferences and from rewards."""

from typing import Annotated, Literal

from pydantic import Field

from finetune_api.base import SpecPart
from finetune_api.spec.fields import CodeUri, FunctionName

# TRL's, less aot and aot_unpaired: they rank the pairs of a micro batch, so the hardware would change the result.
DpoLoss = Literal[
    "sigmoid",
    "sigmoid_norm",
    "hinge",
    "ipo",
    "exo_pair",
    "nca_pair",
    "robust",
    "bco_pair",
    "sppo_hard",
    "apo_zero",
    "apo_down",
    "discopop",
    "udpo",
    "sft",
]


class Dpo(SpecPart):
    beta: Annotated[float, Field(gt=0)] = 0.1
    """DPO's beta. A higher one keeps the tuned model closer to the model that it started from."""
    loss_type: Annotated[list[DpoLoss], Field(min_length=1, max_length=8)] = ["sigmoid"]
    """The DPO losses to use, as TRL names them. Several are summed, weighted by training.extraArgs.loss_weights."""


class Kto(SpecPart):
    beta: Annotated[float, Field(gt=0)] = 0.1
    """KTO's beta. A higher one keeps the tuned model closer to the model that it started from."""


class Reward(SpecPart):
    """A Python function that scores each completion, and its weight in their sum."""

    uri: CodeUri
    """The Python file with the reward function, such as configmap://name/key. It runs in the job's pods, and the run
    keeps a copy."""
    function: FunctionName
    """The reward function's name in the file at uri. As in TRL, it gets prompts, completions and the rows' other
    columns by name, and returns a number or None for each completion."""
    weight: float = 1
    """What this function's reward is multiplied by, before the rewards are summed."""


class Grpo(SpecPart):
    """The rewards of method grpo, and how its completions are sampled."""

    rewards: Annotated[list[Reward], Field(min_length=1, max_length=8)]
    """Your Python functions that score each completion. The model learns to raise their weighted sum."""
    num_generations: Annotated[int, Field(ge=2, le=1024)] = 8
    """How many completions are sampled for each prompt, to be compared with each other."""
    max_completion_length: Annotated[int, Field(ge=1, le=2**20)] = 256
    """The most tokens that the model may generate for a completion."""
