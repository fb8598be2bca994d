"""What an evaluation comes to, in one sentence and one chart, for a reader who reads no further."""

from dataclasses import dataclass

from finetune_api.spec.metrics import BY_CLASS, EVAL_LOSS, JSON_FIELD, MACRO_F1, lower_is_better, underlying
from finetune_api.status.reports import Result
from finetune_api.status.score_table import MODELS, score_text
from finetune_trainer.run.score_details import Estimate, ScoreDetails, Standing

_MODELS = {"base": "the base model", "prompted": "the base model with examples", "alias": "the model in use"}
_MODELS |= {"teacher": "the teacher"}
_STANDINGS: dict[Standing, str] = {
    "better": "clearly better than",
    "unclear": "not clearly different from",
    "worse": "clearly worse than",
}
_GETS_RIGHT = {
    "exactMatch": "the whole answer",
    "json/exact": "the whole answer",
    "number": "the number",
    "toolCalls/name": "the tools",
    "toolCalls/exact": "the tool calls",
}


@dataclass(frozen=True)
class Bar:
    """One model's score. Its places are percentages of the chart's width."""

    model: str
    description: str
    text: str
    interval: str
    start: float
    end: float
    low: float
    high: float


def verdict(result: Result, details: ScoreDetails) -> str:
    gate = result.gate
    ending = "" if gate is None else "; it passed its gate" if gate.passed else "; it failed its gate"
    if gate and gate.unchecked:
        ending = "; its gate has not been checked"
    if not (metric := details.headline):  # an earlier release scored it, or only training measured its loss
        first = (result.scores or [])[0]
        before = "" if first.base is None else f", against {score_text(first.base)} before training"
        return f"The tuned model's {first.metric} is {score_text(first.tuned)}{before}{ending}."
    tuned = details.estimates[metric]["tuned"]
    rows = f"{tuned.rows:,} held-out row{'s' * (tuned.rows != 1)}"
    is_agreement = any(each.is_agreement for each in result.scores or [] if each.metric == metric)
    if (what := _what_is_right(metric)) and is_agreement:
        score = f"agrees with the teacher on {what} in {tuned.mean:.0%} of {rows}"
    elif what:
        score = f"gets {what} right in {tuned.mean:.0%} of {rows}"
    else:
        score = (
            f"has {_described(metric)} of {score_text(tuned.mean)} on {rows}"
            + ", by the teacher's answers" * is_agreement
        )
    comparisons = [
        f"{words} {' and '.join(others)}"
        for standing, words in _STANDINGS.items()
        if (others := [_MODELS[name] for name, each in details.standings.items() if each == standing])
    ]
    return f"The tuned model {score}{', which is ' * bool(comparisons)}{', but '.join(comparisons)}{ending}."


def bars(details: ScoreDetails) -> list[Bar]:
    if not (metric := details.headline):
        return []
    estimates = details.estimates[metric]
    ends = [end for each in estimates.values() for end in (each.low, each.mean, each.high) if end is not None]
    is_a_share = not lower_is_better(metric) and all(0 <= each <= 1 for each in ends)
    lowest, highest = (0, 1) if is_a_share else (min(0, *ends), max(0, *ends))

    def place(value: float) -> float:
        return round(100 * (value - lowest) / ((highest - lowest) or 1), 1)

    def text(value: float) -> str:
        return f"{value:.0%}" if _what_is_right(metric) else score_text(value)

    def bar(name: str, each: Estimate) -> Bar:
        low, high = (each.mean, each.mean) if each.low is None or each.high is None else (each.low, each.high)
        description = _MODELS.get(name, "this run").removeprefix("the ")
        description += f", on {each.rows:,} rows" * (each.rows != estimates["tuned"].rows)
        start, end = sorted((place(0), place(each.mean)))
        interval = f"{text(low)} to {text(high)}" * (each.low is not None)
        return Bar(name, description, text(each.mean), interval, start, end, place(low), place(high))

    return [bar(name, estimates[name]) for name in MODELS if name in estimates]


def _what_is_right(metric: str) -> str | None:
    """For a metric that is the share of right answers."""
    return f'"{metric.removeprefix(JSON_FIELD)}"' if metric.startswith(JSON_FIELD) else _GETS_RIGHT.get(metric)


def _described(metric: str) -> str:
    if metric.partition("/")[0] in BY_CLASS and underlying(metric) != metric:
        return "a mean F1 over its classes" if metric.startswith(MACRO_F1) else "a recall in its weakest class"
    return "a loss" if metric == EVAL_LOSS else f"a {metric} score"
