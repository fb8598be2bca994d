"""How a tuned model is scored, and what it must reach in order to be published."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, JsonValue

from finetune_api.base import SpecPart, rule, rules
from finetune_api.spec.dataset import SuiteDataset
from finetune_api.spec.fields import FunctionName, Name, ScorerUri
from finetune_api.spec.secrets import TokenSecret
from finetune_api.spec.teacher import CHAT_SERVER
from finetune_api.spec.uris import HTTPS

MAX_EVALUATED_ROWS = 100_000
MAX_RULES = 16
MAX_METRIC_CHARACTERS = 100
MAX_EXAMPLES = 64
Baseline = Literal["base", "prompted", "alias", "teacher"]  # a model that the tuned one is compared with
ScorerType = Literal["exactMatch", "json", "number", "toolCalls", "function", "judge"]


def scorer_rules(kind: str) -> dict[str, JsonValue]:
    """`kind` is the CEL expression for the scorer's type."""

    def only_for(kinds: tuple[str, ...], field: str) -> dict[str, JsonValue]:
        return rule(f"!has(self.{field}) || {kind} in {list(kinds)}", f"type %s takes no {field}; remove it", kind)

    return rules(
        rule(
            f"{kind} != 'function' || (has(self.uri) && has(self.function))",
            "type function needs uri, a Python file, and function, a name in it",
        ),
        rule(
            f"{kind} != 'judge' || (has(self.uri) && has(self.model) && has(self.rubric))",
            "type judge needs uri, model and rubric",
        ),
        rule(
            f"{kind} != 'judge' || !has(self.uri) || self.uri.matches('{CHAT_SERVER}')",
            "a judge's uri is an address such as http://judge:8000/v1; its key goes in secret",
        ),
        rule(
            f"{kind} != 'function' || !has(self.uri) || !self.uri.startsWith('http') || self.uri.matches('^{HTTPS}$')",
            "a function's uri is a file, such as configmap://name/key or https://host/path",
        ),
        only_for(("function", "judge"), "uri"),
        only_for(("function",), "function"),
        *(only_for(("judge",), field) for field in ("model", "rubric", "secret")),
    )


class Scorer(SpecPart):
    """One way of scoring the answers, which gives one metric or more."""

    model_config = ConfigDict(json_schema_extra=scorer_rules("self.type"))

    type: ScorerType
    """How an answer is scored. exactMatch: it equals the expected text. json: it is the expected JSON, as a whole and
    by field. number: it gives the expected number. toolCalls: it makes the expected calls. function: by your own
    Python. judge: by another model."""
    uri: ScorerUri | None = None
    """For type function, a Python file, such as configmap://name/key. For type judge, a server with OpenAI's chat API,
    such as http://judge:8000/v1."""
    function: FunctionName | None = None
    """For type function, its name in the file at uri, which is also its metric's name. It gets prompts, completions,
    expected and the rows' other columns by name, and returns a number or None for each completion."""
    model: Name | None = None
    """For type judge, the name of the model that the server at uri is asked for."""
    rubric: Annotated[str, Field(min_length=1, max_length=16384)] | None = None
    """For type judge, in plain words, what an answer must be like to pass."""
    secret: TokenSecret | None = None
    """For type judge, the Secret with the server's API key."""


class GateRule(SpecPart):
    """What one metric must reach for the model to be published."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "has(self.atLeast) || has(self.atMost) || has(self.noWorseThan) || has(self.betterThan)",
                "this rule asks for nothing; set atLeast, atMost, noWorseThan or betterThan",
            ),
            rule("!has(self.tolerance) || has(self.noWorseThan)", "tolerance belongs to noWorseThan; set or remove it"),
        )
    )

    metric: Annotated[str, Field(min_length=1, max_length=MAX_METRIC_CHARACTERS)]
    """The metric that this rule checks: evalLoss, or one that a scorer gives, such as exactMatch or
    json/fields/team. Where the answers are class labels, put macroF1/ or minRecall/ before it to weigh rare classes. A
    suite's metrics begin with its name, as in general/evalLoss."""
    at_least: float | None = None
    """The tuned model's mean of the metric must be at least this. Write 90% as 0.9."""
    at_most: float | None = None
    """The tuned model's mean of the metric must be at most this."""
    no_worse_than: Baseline | None = None
    """The tuned model must score no worse than this one on the same rows. base: the model before training. prompted:
    that model, shown some training rows. alias: the run that output.alias points to. teacher: dataset.teacher or
    distill.teacher."""
    better_than: Baseline | None = None
    """The tuned model must score better than this one on the same rows, by more than chance explains: a paired test at
    95% confidence. It names the same models as noWorseThan."""
    tolerance: Annotated[float, Field(ge=0)] = 0.0
    """By how much the tuned model's mean may be worse than that of the model in noWorseThan."""

    @property
    def baselines(self) -> dict[str, Baseline]:
        """The models that the rule compares with, by the field that names each."""
        named = {"noWorseThan": self.no_worse_than, "betterThan": self.better_than}
        return {field: model for field, model in named.items() if model}


class Prompted(SpecPart):
    """The base model with a good prompt, which is what one would use without tuning."""

    examples: Annotated[int, Field(ge=0, le=MAX_EXAMPLES)] = 8
    """The base model is shown this many training rows, or as many as fit, and the class labels if the answers have any.
    0 leaves the prompted model out."""
    system_prompt: Annotated[str, Field(min_length=1, max_length=65536)] | None = None
    """A system prompt that explains the task to the prompted model, in place of dataset.systemPrompt."""


class Suite(SpecPart):
    """A further set of held-out rows, such as general questions, which shows what tuning has cost elsewhere."""

    name: Annotated[str, Field(max_length=24, pattern=r"^[A-Za-z][-A-Za-z0-9_]*$")]
    """The suite's name. Its metrics begin with it, as in general/evalLoss."""
    dataset: SuiteDataset
    """The suite's rows, each with a prompt and an answer."""
    scorers: Annotated[list[Scorer], Field(max_length=8)] = []
    """How the answers to the suite's rows are scored. With none, its only metric is evalLoss."""


class Evaluation(SpecPart):
    """The rows that the models answer after training, their scorers, and the gate."""

    rows: Annotated[int, Field(ge=1, le=MAX_EVALUATED_ROWS)] = 256
    """The models answer at most this many rows of dataset.eval, chosen at random by training.seed."""
    max_new_tokens: Annotated[int, Field(ge=1, le=2**20)] | None = None
    """The most tokens that a model may generate for an answer. Unless set, 1.5 times the longest expected answer, plus
    16."""
    scorers: Annotated[list[Scorer], Field(max_length=16)] = []
    """How the answers are scored. Each scorer gives one metric or more; the metric evalLoss needs no scorer."""
    prompted: Prompted = Prompted()
    """The base model is also scored with examples in its prompt, as `prompted`, to show what tuning adds to prompting.
    That needs a scorer, and rows of text with a prompt and an answer."""
    suites: Annotated[list[Suite], Field(max_length=8)] = []
    """Further sets of held-out rows, each with its own scorers. They show what the model has forgotten."""
    gate: Annotated[list[GateRule], Field(max_length=MAX_RULES)] | None = None
    """Rules on the scores that must all hold, or the model is not published. Unless set, a run fails only if it changed
    no weight or clearly got worse. `gate: []` publishes even such a run, and needs no dataset.eval."""

    @property
    def rules(self) -> list[GateRule]:
        return self.gate or []

    @property
    def compares_with_alias(self) -> bool:
        return any("alias" in each.baselines.values() for each in self.rules)

    def scorers_of(self, suite: str) -> dict[str, Scorer]:
        """A suite's scorers, by their fields. The suite "" is dataset.eval."""
        if not suite:
            return {f"evaluation.scorers[{index}]": each for index, each in enumerate(self.scorers)}
        number = self.suite_names.index(suite) - 1
        scorers = self.suites[number].scorers
        return {f"evaluation.suites[{number}].scorers[{index}]": each for index, each in enumerate(scorers)}

    @property
    def suite_names(self) -> list[str]:
        """The names of all sets of held-out rows, beginning with "" for dataset.eval."""
        return ["", *(each.name for each in self.suites)]

    @property
    def all_scorers(self) -> dict[str, Scorer]:
        """Those of dataset.eval and of every suite, by their fields."""
        return {field: each for name in self.suite_names for field, each in self.scorers_of(name).items()}

    def rules_of(self, suite: str) -> dict[str, GateRule]:
        """The rules on a suite's metrics, by their fields, and without the suite's name in their metrics."""
        found = {}
        for index, each in enumerate(self.rules):
            first, _, rest = each.metric.partition("/")
            owner, metric = (first, rest) if first and rest and first in self.suite_names else ("", each.metric)
            if owner == suite:
                found[f"evaluation.gate[{index}]"] = each.model_copy(update={"metric": metric})
        return found

    @property
    def code_uris(self) -> dict[str, str]:
        """The functions' files, by their fields."""
        return {f"{field}.uri": each.uri for field, each in self.all_scorers.items() if each.function and each.uri}
