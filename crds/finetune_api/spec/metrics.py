"""The metrics of an evaluation: their names, and which of them a spec's scorers give."""

from finetune_api.reasons import JobError, Reason, did_you_mean
from finetune_api.spec import JobSpec
from finetune_api.spec.evaluation import GateRule, Scorer

EVAL_LOSS = "evalLoss"
JSON_FIELD = "json/fields/"
_METRICS = {"json": ["json/valid", "json/exact"], "toolCalls": ["toolCalls/name", "toolCalls/exact"]}


def lower_is_better(metric: str) -> bool:
    return metric == EVAL_LOSS


def metrics_of(scorer: Scorer) -> list[str]:
    """The names of a scorer's metrics, without the fields of json, which only the rows can tell."""
    return _METRICS.get(scorer.type, [scorer.function or scorer.type])


def check_evaluation(spec: JobSpec) -> None:
    """A mistaken rule is refused before anything trains."""
    if spec.evaluation is None:
        return
    is_rate = {EVAL_LOSS: False}
    for index, scorer in enumerate(spec.evaluation.scorers):
        for metric in metrics_of(scorer):
            if metric in is_rate:
                cure = "Rename the function." if scorer.function else "Remove one."
                raise _invalid(f"evaluation.scorers[{index}] gives {metric}, which is a metric already. {cure}")
            is_rate[metric] = not scorer.function
    for index, rule in enumerate(spec.evaluation.rules):
        field, is_field = f"evaluation.gate[{index}]", rule.metric.startswith(JSON_FIELD) and "json/exact" in is_rate
        if rule.metric not in is_rate and not is_field:
            known = [*is_rate, *[f"{JSON_FIELD}<key>"] * ("json/exact" in is_rate)]
            raise _invalid(
                f"{field}.metric: no scorer gives {rule.metric}.{did_you_mean(rule.metric, is_rate)} Add its scorer "
                f"to evaluation.scorers, or name one of: {', '.join(known)}."
            )
        _check_bounds(field, rule, is_rate.get(rule.metric, True))
        if rule.no_worse_than == "alias":
            _check_alias_rule(field, rule, spec)


def _check_bounds(field: str, rule: GateRule, is_rate: bool) -> None:
    for name, bound in (("atLeast", rule.at_least), ("atMost", rule.at_most), ("tolerance", rule.tolerance)):
        if is_rate and bound is not None and bound >= 2:  # a percentage
            raise _invalid(f"{field}.{name} is {bound:g}, but {rule.metric} is a share. Write 90% as 0.9.")
    if rule.at_least is not None and rule.at_most is not None and rule.at_least > rule.at_most:
        raise _invalid(f"{field}: atLeast {rule.at_least:g} is above atMost {rule.at_most:g}. Swap them.")


def _check_alias_rule(field: str, rule: GateRule, spec: JobSpec) -> None:
    if not spec.output.alias:
        raise _invalid(f"{field}.noWorseThan is alias, but the job has none. Set output.alias, or compare with base.")
    if rule.metric == EVAL_LOSS and not spec.method_traits.has_own_loss:
        raise _invalid(
            f"{field}: the evalLoss of method {spec.method} depends on its own run, so the alias has none to compare "
            "with. Compare it with base, and a scorer's metric with the alias."
        )


def _invalid(message: str) -> JobError:
    return JobError(Reason.INVALID_SPEC, message)
