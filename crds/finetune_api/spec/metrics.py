"""The metrics of an evaluation: their names, and which of them a spec's scorers give."""

from finetune_api.reasons import JobError, Reason, did_you_mean
from finetune_api.spec import JobSpec
from finetune_api.spec.evaluation import Evaluation, GateRule, Scorer

EVAL_LOSS = "evalLoss"
JSON_FIELD = "json/fields/"
MACRO_F1, MIN_RECALL = BY_CLASS = "macroF1", "minRecall"  # each goes before a metric whose answers are labels
_METRICS = {"json": ["json/valid", "json/exact"], "toolCalls": ["toolCalls/name", "toolCalls/exact"]}
_RESERVED_NAMES = (*_METRICS, *BY_CLASS)  # with which a metric of dataset.eval may begin


def lower_is_better(metric: str) -> bool:
    """The metric may be a suite's."""
    return metric == EVAL_LOSS or metric.partition("/")[2] == EVAL_LOSS


def in_suite(suite: str, metric: str) -> str:
    return f"{suite}/{metric}" if suite else metric


def metrics_of(scorer: Scorer) -> list[str]:
    """The names of a scorer's metrics, without those that only the rows can tell: json's fields, and those by class."""
    return _METRICS.get(scorer.type, [scorer.function or scorer.type])


def may_have_labels(metric: str) -> bool:
    return metric in ("exactMatch", "toolCalls/name") or metric.startswith(JSON_FIELD)


def underlying(metric: str) -> str:
    """The metric whose labels a metric by class is taken over. Any other metric is its own."""
    first, _, rest = metric.partition("/")
    return rest if first in BY_CLASS and rest else metric


def check_evaluation(spec: JobSpec) -> None:
    """A mistaken rule is refused before anything trains."""
    _check_judges(spec.judges())
    if (evaluation := spec.evaluation) is None:
        return
    _check_suites(evaluation)
    for suite in evaluation.suite_names:
        is_rate = _metrics_of_suite(evaluation, suite)
        for field, rule in evaluation.rules_of(suite).items():
            _check_metric(field, rule.metric, suite, is_rate)
            _check_bounds(field, rule, is_rate.get(rule.metric, True))
            _check_baselines(field, rule, suite, spec)


def _check_suites(evaluation: Evaluation) -> None:
    for index, suite in enumerate(evaluation.suites):
        if suite.name in (*_RESERVED_NAMES, *evaluation.suite_names[: index + 1]):
            raise _invalid(f"evaluation.suites[{index}].name: other metrics begin with {suite.name}. Rename the suite.")


def _check_judges(judges: dict[str, Scorer]) -> None:
    for field, each in judges.items():
        first = next(iter(judges.values()))
        if (each.uri, each.secret) != (first.uri, first.secret):
            raise _invalid(f"{field}: a job has one judge's key. Give every judge the same uri and secret.")


def _metrics_of_suite(evaluation: Evaluation, suite: str) -> dict[str, bool]:
    """Each metric, and whether it is a share."""
    is_rate = {EVAL_LOSS: False}
    for field, scorer in evaluation.scorers_of(suite).items():
        for metric in metrics_of(scorer):
            if metric in is_rate:
                cure = "Rename the function." if scorer.function else "Remove one."
                raise _invalid(f"{field} gives {metric}, which is a metric already. {cure}")
            is_rate[metric] = not scorer.function
    return is_rate


def _check_metric(field: str, metric: str, suite: str, is_rate: dict[str, bool]) -> None:
    plain, has_json = underlying(metric), "json/exact" in is_rate
    if metric in BY_CLASS:
        labelled = next(filter(may_have_labels, is_rate), f"{JSON_FIELD}<key>" if has_json else "exactMatch")
        raise _invalid(
            f"{field}.metric is {in_suite(suite, metric)}, which needs the metric that compares the labels after it. "
            f"Write {in_suite(suite, metric)}/{labelled}."
        )
    if plain not in is_rate and not (plain.startswith(JSON_FIELD) and has_json):
        known = [in_suite(suite, each) for each in (*is_rate, *[f"{JSON_FIELD}<key>"] * has_json)]
        scorers = f"the scorers of the suite {suite}" if suite else "evaluation.scorers"
        raise _invalid(
            f"{field}.metric: no scorer gives {in_suite(suite, metric)}.{did_you_mean(plain, is_rate)} Add its scorer "
            f"to {scorers}, or name one of: {', '.join(known)}."
        )
    if plain != metric and not may_have_labels(plain):
        raise _invalid(
            f"{field}.metric is {in_suite(suite, metric)}, but {plain} has no class labels. Put exactMatch, "
            f"{JSON_FIELD}<key> or toolCalls/name in its place."
        )


def _check_bounds(field: str, rule: GateRule, is_rate: bool) -> None:
    for name, bound in (("atLeast", rule.at_least), ("atMost", rule.at_most), ("tolerance", rule.tolerance)):
        if is_rate and bound is not None and bound >= 2:  # a percentage
            raise _invalid(f"{field}.{name} is {bound:g}, but {rule.metric} is a share. Write 90% as 0.9.")
    if rule.at_least is not None and rule.at_most is not None and rule.at_least > rule.at_most:
        raise _invalid(f"{field}: atLeast {rule.at_least:g} is above atMost {rule.at_most:g}. Swap them.")


def _check_baselines(field: str, rule: GateRule, suite: str, spec: JobSpec) -> None:
    assert spec.evaluation
    is_loss_of_training = rule.metric == EVAL_LOSS and not (suite or spec.method_traits.has_own_loss)
    for name, model in rule.baselines.items():
        if model == "alias" and not spec.output.alias:
            raise _invalid(f"{field}.{name} is alias, but the job has none. Set output.alias, or compare with base.")
        if model == "teacher" and not spec.has_a_teacher:
            raise _invalid(
                f"{field}.{name} is teacher, but the job has none. Set dataset.teacher, or compare with base."
            )
        if model in ("prompted", "teacher") and (suite or rule.metric == EVAL_LOSS):
            raise _invalid(
                f"{field}.{name} is {model}, which has only the scorers' metrics on dataset.eval, and so no "
                f"{in_suite(suite, rule.metric)}. Compare with base."
            )
        if model == "prompted" and not spec.evaluation.prompted.examples:
            raise _invalid(f"{field}.{name} is prompted, which evaluation.prompted.examples: 0 turns off. Remove one.")
        if model == "alias" and is_loss_of_training:
            raise _invalid(
                f"{field}: the evalLoss of method {spec.method} depends on its own run, so the alias has none to "
                "compare with. Compare it with base, and a scorer's metric with the alias."
            )
    if rule.better_than and is_loss_of_training:
        raise _invalid(
            f"{field}.betterThan needs each row's score, and method {spec.method} has only a mean evalLoss. Use "
            "noWorseThan, or a scorer's metric."
        )


def _invalid(message: str) -> JobError:
    return JobError(Reason.INVALID_SPEC, message)
