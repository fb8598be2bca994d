"""Scores an export's answers in the tuned model's place, and holds it to the gate's rules on answers."""

from collections.abc import Callable, Iterator

from finetune_api.base import Json
from finetune_api.spec import JobSpec
from finetune_api.spec.evaluation import GateRule
from finetune_api.spec.metrics import EVAL_LOSS, in_suite
from finetune_api.status.reports import Score
from finetune_trainer.run.answers import Answer, Answers
from finetune_trainer.run.held_out import FOLDER
from finetune_trainer.scoring.measures import Mean
from finetune_trainer.scoring.run_scores import Scoring, in_order, json_lines
from finetune_trainer.scoring.set_scores import SetScores

_SOURCE = "source"  # the tuned model, from which the export was made
_OWN_FIGURES = {"metric", "tuned", "low", "high", "rows"}
_MOST_LOST = 0.05  # of the tuned model's score, where the job has no rule of its own


def rules_on_answers(spec: JobSpec) -> list[GateRule]:
    """A server tells no loss."""
    if not (evaluation := spec.evaluation):
        return []
    losses = {in_suite(suite, EVAL_LOSS) for suite in evaluation.suite_names}
    return [each for each in evaluation.rules if each.metric not in losses]


def score_export(
    scoring: Scoring, name: str, answers: list[Answers], beat: Callable[[], None]
) -> tuple[list[Score], list[str]]:
    """`answers` are to the comparison's `stores_with_scorers`. Returns the scores, and what fails the gate.

    It writes each row with the export's answer, beside the tuned model's.
    """
    spec, scores, failures = scoring.comparison.folder.job.spec, list[Score](), list[str]()
    assert spec.evaluation
    rules, lines = rules_on_answers(spec), list[Json]()
    for store, given in zip(scoring.comparison.stores_with_scorers, answers, strict=True):
        source = store.read(scoring.comparison.tuned)
        scored = scoring.score(store, beat, {"tuned": given, _SOURCE: source})
        scores += [Score(**each.model_dump(include=_OWN_FIGURES)) for each in scored.scores()]
        lines += map(_as_of_the_export, scored.lines(), source.to(store.questions))
        failures += scoring.failures(store, scored, scored.measures, on_answers_only=True)
        if not rules and spec.evaluation.gate != []:
            failures += list(_clear_losses(scored))[:1]
    scoring.comparison.folder.store.write(f"{FOLDER}/{name}.jsonl", json_lines(lines))
    return in_order(scores, [each.metric for each in rules]), failures


def _as_of_the_export(line: Json, source: Answer | None) -> Json:
    kept = {key: line[key] for key in ("file", "line", "suite", "prompt", "expected") if key in line}
    scores = {"tuned": line["scores"][_SOURCE], "export": line["scores"]["tuned"]}
    return kept | {"tuned": source and source.text, "export": line["tuned"], "scores": scores}


def _clear_losses(scored: SetScores) -> Iterator[str]:
    for measure in (each for each in scored.measures.values() if isinstance(each, Mean)):
        ours, theirs = measure.value("tuned"), measure.value(_SOURCE)
        if measure.sign * (theirs - ours) > _MOST_LOST * abs(theirs) and measure.is_clearly_better(_SOURCE, "tuned"):
            yield (
                f"{measure.metric} is {ours:.3g}, clearly worse than the tuned model's {theirs:.3g}. Name another "
                "export, or say in evaluation.gate what is good enough."
            )
