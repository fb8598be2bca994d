"""A gate's rules against the models' answers."""

import numpy as np
import pytest

from finetune_api.spec.evaluation import GateRule
from finetune_trainer.run.answers import Answer, Answers
from finetune_trainer.run.held_out import HeldOut
from finetune_trainer.run.questions import Question
from finetune_trainer.scoring.classes import classes_of
from finetune_trainer.scoring.measures import Mean
from finetune_trainer.scoring.rules import AliasState, failures_of_rule
from finetune_trainer.scoring.set_scores import SetScores
from tests.support.evaluating import scorers_of


def failures(rule, alias_state=None, groups=None, **models):
    """Each model has a score for each row, or None."""
    scored = {name: np.array([each is not None for each in rows]) for name, rows in models.items()}
    sums = {name: np.array([each or 0 for each in rows], float) for name, rows in models.items()}
    rule = GateRule.model_validate({"metric": "m"} | rule)
    measure = Mean(rule.metric, np.array(groups or range(len(models["tuned"]))), scored, sums)
    return " ".join(failures_of_rule(rule, measure, alias_state))


@pytest.mark.parametrize(
    ("rule", "failure"),
    [
        ({"atLeast": 0.9}, ""),
        ({"atLeast": 0.90001}, "m is 0.9, and must be at least 0.90001."),
        ({"noWorseThan": "alias", "tolerance": 0.01}, ""),
        ({"noWorseThan": "alias"}, "m is 0.9, worse than the alias's 0.91."),
        ({"metric": "evalLoss", "noWorseThan": "alias"}, ""),
        (
            {"metric": "general/evalLoss", "noWorseThan": "base"},
            "general/evalLoss is 0.9, worse than the base model's 0.5.",
        ),
        ({"noWorseThan": "prompted"}, "m cannot be compared with the prompted model. It scored no row."),
        ({"betterThan": "base"}, ""),
        ({"betterThan": "alias"}, "m is 0.9 against the alias's 0.91 on 12 rows, so no better."),
    ],
)
def test_a_rule(rule, failure):
    assert failures(rule, AliasState(), tuned=[0.9] * 12, alias=[0.91] * 12, base=[0.5] * 12) == failure


def test_a_rule_against_an_alias_holds_while_there_is_none_and_fails_if_it_cannot_answer():
    for rule in ({"noWorseThan": "alias"}, {"betterThan": "alias"}):
        assert failures(rule, None, tuned=[0] * 12) == ""
        assert failures(rule, AliasState("Why."), tuned=[1] * 12) == "m cannot be compared with the alias. Why."


@pytest.mark.parametrize(("scored", "rows", "holds"), [(1, 256, False), (9, 256, False), (10, 256, True), (7, 7, True)])
def test_a_rule_needs_ten_rows_or_all(scored, rows, holds):
    assert (failures({"atLeast": 1}, tuned=[1] * scored + [None] * (rows - scored)) == "") == holds


def test_two_models_are_compared_on_the_rows_that_both_were_scored_on():
    rule = {"noWorseThan": "base"}
    assert "scored 1 of 20 rows for both models" in failures(rule, tuned=[1] * 20, base=[0] + [None] * 19)
    found = failures(rule, tuned=[0.5] * 10 + [None] * 30, base=[1] * 10 + [0] * 30)
    assert "m is 0.5, worse than the base model's 1." in found


def test_an_alias_is_compared_only_on_the_rows_that_it_has_not_trained_on():
    rule, state = {"noWorseThan": "alias"}, AliasState(has_trained_on_some=True)
    assert failures(rule, state, tuned=[1] * 10 + [0] * 30, alias=[1] * 10 + [None] * 30) == ""
    found = failures(rule, state, tuned=[1] * 40, alias=[0] * 9 + [None] * 31)
    assert "trained on all but 9 of the 40 rows" in found
    assert "`finetune promote`" in found


def test_better_than_takes_six_wins_and_counts_a_group_once():
    def with_wins(count, **more):
        return failures({"betterThan": "base"}, tuned=[1] * 20, base=[0] * count + [1] * (20 - count), **more)

    assert "a lead that may be chance" in with_wins(5)  # the sign test gives 1/32, and for six 1/64
    assert with_wins(6) == ""
    assert "a lead that may be chance" in with_wins(12, groups=[each // 4 for each in range(20)])


def scored_answers(expected, **models):
    questions = [Question(rank=rank, prompt="q", expected=each) for rank, each in enumerate(expected)]
    answers = {
        name: Answers(
            answers={rank: Answer(text=each) if isinstance(each, str) else each for rank, each in enumerate(given)}
        )
        for name, given in models.items()
    }
    rows, scorers = HeldOut("", "", questions, None, []), scorers_of({})
    return SetScores(rows, answers, scorers, classes_of(questions), None, lambda: None)


def test_an_answer_that_was_cut_unasked_cannot_help_a_rule_hold():
    def doubt(rule, tuned, base="no", limit=20, metric="exactMatch"):
        measure = scored_answers(["a"] * 8 + ["b"] * 2, tuned=[tuned] * 8 + ["b"] * 2, base=[base] * 10).measures[
            metric
        ]
        return " ".join(failures_of_rule(GateRule.model_validate({"metric": metric} | rule), measure, None, limit))

    rambling, thinking = Answer(text="a", is_cut=True), Answer(text="", reasoning="Hm", is_cut=True)
    assert "cut at 20 tokens" in doubt({"atLeast": 0.5}, rambling)
    assert "cut at 20 tokens" in doubt({"atLeast": 0.5}, rambling, metric="minRecall/exactMatch")
    assert doubt({"atLeast": 0.5}, rambling, limit=None) == ""
    assert "Raise evaluation.maxNewTokens" in doubt({"noWorseThan": "base"}, "no", base=thinking)
    assert doubt({"noWorseThan": "base"}, "no", base=Answer(text="so", is_cut=True)) == ""


def test_the_metrics_by_class_are_the_textbooks_and_show_a_class_that_is_never_right():
    scored = scored_answers("aaaaaabbbbcc", tuned=[*"aaaaab", *"bbb", "no label", *"aa"])
    values = {metric: each.value("tuned") for metric, each in scored.measures.items()}
    f1 = (2 * 5 / (6 + 7) + 2 * 3 / (4 + 4) + 0) / 3
    assert values == pytest.approx({"exactMatch": 8 / 12, "macroF1/exactMatch": f1, "minRecall/exactMatch": 0})
    table = [(each.label, each.right, each.rows, each.mistaken_for) for each in scored.class_tables()["exactMatch"]]
    assert table == [("c", 0, 2, [("a", 2)]), ("b", 3, 4, [(None, 1)]), ("a", 5, 6, [("b", 1)])]


@pytest.mark.parametrize(
    "answers",
    [[f"A{each}" for each in range(30)] + ["none"] * 30, [str(each // 2) for each in range(60)], ["same"] * 20],
    ids=["identifiers", "quantities", "one-value"],
)
def test_answers_that_are_no_labels_have_no_metric_by_class(answers):
    assert list(scored_answers(answers, tuned=answers).measures) == ["exactMatch"]
