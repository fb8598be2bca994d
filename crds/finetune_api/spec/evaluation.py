"""How a tuned model is scored, and what it must reach in order to be published."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, JsonValue

from finetune_api.base import SpecPart, rule, rules
from finetune_api.spec.fields import FunctionName, Name, ScorerUri
from finetune_api.spec.secrets import TokenSecret
from finetune_api.spec.uris import HTTPS

MAX_EVALUATED_ROWS = 100_000
MAX_RULES = 16
MAX_METRIC_CHARACTERS = 100


def _only_for(kinds: tuple[str, ...], field: str) -> dict[str, JsonValue]:
    return rule(
        f"!has(self.{field}) || self.type in {list(kinds)}", f"type %s takes no {field}; remove it", "self.type"
    )


class Scorer(SpecPart):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "self.type != 'function' || (has(self.uri) && has(self.function))",
                "type function needs uri, a Python file, and function, a name in it",
            ),
            rule(
                "self.type != 'judge' || (has(self.uri) && has(self.model) && has(self.rubric))",
                "type judge needs uri, model and rubric",
            ),
            rule(
                "self.type != 'judge' || !has(self.uri)"
                " || self.uri.matches('^https?://[^@?# ]+([?]api-version=[-0-9a-z]+)?$')",
                "a judge's uri is an address such as http://judge:8000/v1; its key goes in secret",
            ),
            rule(
                "self.type != 'function' || !has(self.uri) || !self.uri.startsWith('http')"
                f" || self.uri.matches('^{HTTPS}$')",
                "a function's uri is a file, such as configmap://name/key or https://host/path",
            ),
            _only_for(("function", "judge"), "uri"),
            _only_for(("function",), "function"),
            *(_only_for(("judge",), field) for field in ("model", "rubric", "secret")),
        )
    )

    type: Literal["exactMatch", "json", "number", "toolCalls", "function", "judge"]
    """exactMatch compares the texts, json the values and each field, number the number that each gives, and
    toolCalls the calls. function is your own Python, and judge another model."""
    uri: ScorerUri | None = None
    """A function's Python file, such as configmap://name/key; a judge's OpenAI-style server, up to its /v1."""
    function: FunctionName | None = None
    """A function in that file, which names its metric. It is called as a reward is, and also gets `expected`."""
    model: Name | None = None
    """The judge's model."""
    rubric: Annotated[str, Field(min_length=1, max_length=16384)] | None = None
    """What an answer must be like for the judge to pass it."""
    secret: TokenSecret | None = None
    """The judge's API key."""


class GateRule(SpecPart):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "has(self.atLeast) || has(self.atMost) || has(self.noWorseThan)",
                "this rule asks for nothing; set atLeast, atMost or noWorseThan",
            ),
            rule("!has(self.tolerance) || has(self.noWorseThan)", "tolerance belongs to noWorseThan; set or remove it"),
        )
    )

    metric: Annotated[str, Field(min_length=1, max_length=MAX_METRIC_CHARACTERS)]
    """evalLoss, or a scorer's metric, such as exactMatch or json/fields/team."""
    at_least: float | None = None
    """The tuned model's lowest mean. A share is between 0 and 1."""
    at_most: float | None = None
    """The tuned model's highest mean."""
    no_worse_than: Literal["base", "alias"] | None = None
    """The model before training, or the run that output.alias leads to, on the same rows."""
    tolerance: Annotated[float, Field(ge=0)] = 0.0
    """By how much it may be worse than that."""


class Evaluation(SpecPart):
    rows: Annotated[int, Field(ge=1, le=MAX_EVALUATED_ROWS)] = 256
    """At most this many rows of dataset.eval are answered, chosen by training.seed."""
    max_new_tokens: Annotated[int, Field(ge=1, le=2**20)] | None = None
    """An answer is cut at this many tokens. Unless set, 16 more than 1.5 times the longest expected answer."""
    scorers: Annotated[list[Scorer], Field(max_length=16)] = []
    """What scores the answers. evalLoss needs none."""
    gate: Annotated[list[GateRule], Field(max_length=MAX_RULES)] | None = None
    """Rules that must all hold, or nothing is published. Unless set, a run fails only if it changed no weight or
    clearly got worse. `gate: []` publishes even that, and needs no dataset.eval."""

    @property
    def rules(self) -> list[GateRule]:
        return self.gate or []

    @property
    def compares_with_alias(self) -> bool:
        return any(each.no_worse_than == "alias" for each in self.rules)

    @property
    def judge(self) -> Scorer | None:
        return next((each for each in self.scorers if each.type == "judge"), None)

    @property
    def code_uris(self) -> dict[str, str]:
        """The functions' files, by their fields."""
        functions = ((index, each) for index, each in enumerate(self.scorers) if each.function)
        return {f"evaluation.scorers[{index}].uri": each.uri for index, each in functions if each.uri}
