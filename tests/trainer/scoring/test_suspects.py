"""The order of the suspects."""

from finetune_trainer.run.answers import Answers
from finetune_trainer.run.held_out import HeldOut
from finetune_trainer.run.questions import Question, RowGroups
from finetune_trainer.scoring.classes import classes_of
from finetune_trainer.scoring.suspects import find_suspects


def test_an_answer_that_is_only_untidy_comes_after_one_that_may_be_wrong():
    answers, losses = ["Red", "red", "blue", *["red", "blue"] * 5], [9.0, 8.0, 3.0, *[0.01] * 10]
    questions = [
        Question(prompt=f"say {row}", expected=answer, row=row, line=row, copies=row, has_outer_space=row == 1)
        for row, answer in enumerate(answers)
    ]
    numbers = list(range(len(questions)))
    rows = HeldOut(suite="", folder="", notes=[], questions=questions, groups=RowGroups(groups=numbers, rows=numbers))
    found = find_suspects({"trained": (rows, Answers(losses=[(each, 2) for each in losses]))}, classes_of(questions))
    assert [(each["line"], each["why"]) for each in found] == [
        (2, "The tuned model finds this answer unlikely, although it trained on it."),
        (0, 'Most rows write the label "Red" as "red".'),
        (1, "Its answer begins or ends with white space, unlike most."),
    ]
