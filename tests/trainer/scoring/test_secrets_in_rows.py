"""A row may share a word with a Secret. It is scored as it is, and the value is in no file of the run."""

import json

from finetune_api.protocol.job_file import JUDGE_KEY_VARIABLE, SECRET_PREFIX
from finetune_trainer.run.answers import Answer, Answers
from finetune_trainer.run.comparison import Comparison
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.held_out import read_sets

KEY = "k3y/with+Sign5"


def test_questions_and_answers_come_back_true_and_are_stored_without_the_values(prepare, job_file, here, monkeypatch):
    monkeypatch.setenv(f"{SECRET_PREFIX}0_AWS_S3_BUCKET", "tickets")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    monkeypatch.setenv(JUDGE_KEY_VARIABLE, "ollama")
    row = {"prompt": f"ollama tickets {KEY}", "completion": "tickets", "note": KEY}
    other = {"prompt": "another", "completion": "label"}
    (here / "rows.jsonl").write_text(f"{json.dumps(row)}\n{json.dumps(other)}\n" * 8)
    changes = {
        "dataset": {"uri": "./rows.jsonl", "eval": {"rows": 15, "overlap": "keep"}},
        "evaluation": {"scorers": [{"type": "exactMatch"}]},
    }
    prepare(**changes)
    monkeypatch.delenv(JUDGE_KEY_VARIABLE)  # as in the pods that answer

    folder = RunFolder(job_file(**changes))
    question = next(each for each in read_sets(folder)[0].questions if each.expected != "label")
    assert (question.prompt, question.expected, question.columns) == (row["prompt"], "tickets", {"note": KEY})
    comparison = Comparison(folder, folder.prepared_record())
    answers = Answers(answers={question.rank: Answer(text="tickets", reasoning=KEY, ids=[1, 2])})
    comparison.stores[0].write(comparison.tuned, answers)
    assert comparison.stores[0].read(comparison.tuned) == answers
    stored = b"".join(each.read_bytes() for each in (here / "runs").rglob("*") if each.is_file())
    assert (b"tickets" in stored, KEY.encode() in stored) == (False, False)

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "its successor")
    assert {each.prompt for each in read_sets(folder)[0].questions} == {"ollama tickets ***", "another"}
