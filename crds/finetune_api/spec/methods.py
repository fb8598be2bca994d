"""The settings of the methods that learn from preferences, from rewards and from a teacher's probabilities."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from finetune_api.base import SpecPart, rules
from finetune_api.spec.evaluation import Scorer, ScorerType, scorer_rules
from finetune_api.spec.fields import CodeUri, FunctionName, ModelUri, Name
from finetune_api.spec.model import HUB_REVISION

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


class Reward(Scorer):
    """A scorer of each completion, and its weight in their sum."""

    model_config = ConfigDict(json_schema_extra=scorer_rules("(has(self.type) ? self.type : 'function')"))

    type: ScorerType = "function"
    """What gives the reward: your own Python function, or any other type of evaluation.scorers. exactMatch, json,
    number and toolCalls compare a completion with the row's own answer."""
    function: FunctionName | None = None
    """For type function, its name in the file at uri. As in TRL, it gets prompts, completions and the rows' other
    columns by name, and returns a number or None for each completion."""
    weight: float = 1
    """What this reward is multiplied by, before the rewards are summed."""


class Tool(SpecPart):
    """A Python function that the model may call."""

    uri: CodeUri
    """The Python file with the tool, such as configmap://name/key. It runs in the job's pods, and the run keeps a
    copy."""
    function: FunctionName
    """The tool's name in the file at uri. Its type hints and its docstring describe it to the model."""


class Grpo(SpecPart):
    """The rewards of method grpo, and how its completions are sampled."""

    rewards: Annotated[list[Reward], Field(min_length=1, max_length=8)]
    """What scores each completion: scorers, or your own functions. The model learns to raise their weighted sum."""
    num_generations: Annotated[int, Field(ge=2, le=1024)] = 8
    """How many completions are sampled for each prompt, to be compared with each other."""
    max_completion_length: Annotated[int, Field(ge=1, le=2**20)] = 256
    """The most tokens that the model may generate for a completion, with any replies of tools."""
    tools: Annotated[list[Tool], Field(max_length=32)] = []
    """Python functions that the model may call before it answers. Their replies are not learned."""
    max_tool_turns: Annotated[int, Field(ge=1, le=64)] = 4
    """How many times the model may call tools within one completion."""
    tool_seconds: Annotated[float, Field(gt=0, le=3600)] = 30
    """A call of a tool that takes longer is stopped, and the model is told so."""

    @property
    def rewards_by_field(self) -> dict[str, Reward]:
        return {f"grpo.rewards[{index}]": each for index, each in enumerate(self.rewards)}

    @property
    def code_uris(self) -> dict[str, str]:
        """The files of the reward functions and then of the tools, by their fields."""
        rewards = {f"{field}.uri": each.uri for field, each in self.rewards_by_field.items() if each.function}
        tools = {f"grpo.tools[{index}].uri": each.uri for index, each in enumerate(self.tools)}
        return {field: uri for field, uri in (rewards | tools).items() if uri}


class OpenTeacher(SpecPart):
    model_config = ConfigDict(json_schema_extra=rules(HUB_REVISION))

    uri: ModelUri
    """Where the teacher is, in any form that model.uri takes."""
    revision: Name = "main"
    """A branch, tag or commit on the Hugging Face Hub. A run keeps the commit that it began with."""
    trust_remote_code: bool = False
    """Run the Python code that comes with the teacher, in the job's pods."""


class Distill(SpecPart):
    teacher: OpenTeacher
    """The model whose probabilities are learned. It needs the vocabulary of model.uri, and is loaded beside it."""
    max_completion_length: Annotated[int, Field(ge=1, le=2**20)] = 256
    """The most tokens that the model may generate for a prompt."""
