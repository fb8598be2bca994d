"""A row may share a word with a Secret. It is scored as it is, and the value is in no file of the run."""

import json

from finetune_api.protocol.job_file import JUDGE_KEY_VARIABLE, SECRET_PREFIX
from finetune_trainer.run.answers import Answer, Answers, AnswerStore
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.questions import read_questions

KEY = "k3y/with+Sign5"


def test_questions_and_answers_come_back_true_and_are_stored_without_the_values(prepare, job_file, here, monkeypatch):
    monkeypatch.setenv(f"{SECRET_PREFIX}0_AWS_S3_BUCKET", "tickets")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    monkeypatch.setenv(JUDGE_KEY_VARIABLE, "ollama")
    row = {"prompt": f"ollama tickets {KEY}", "completion": "tickets", "note": KEY}
    (here / "rows.jsonl").write_text(f"{json.dumps(row)}\n" * 8)
    changes = {
        "dataset": {"uri": "./rows.jsonl", "eval": {"rows": 1}},
        "evaluation": {"scorers": [{"type": "exactMatch"}]},
    }
    prepare(**changes)
    monkeypatch.delenv(JUDGE_KEY_VARIABLE)  # as in the pods that answer

    folder = RunFolder(job_file(**changes))
    (question,) = read_questions(folder)
    assert (question.prompt, question.expected, question.columns) == (row["prompt"], "tickets", {"note": KEY})
    book = AnswerStore(folder, folder.prepared_record(), [question])
    answers = Answers(answers={question.rank: Answer(text="tickets", reasoning=KEY, ids=[1, 2])})
    book.write(book.tuned, answers)
    assert book.read(book.tuned) == answers
    stored = b"".join(each.read_bytes() for each in (here / "runs").rglob("*") if each.is_file())
    assert (b"tickets" in stored, KEY.encode() in stored) == (False, False)

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "its successor")
    assert read_questions(folder)[0].prompt == "ollama tickets ***"
