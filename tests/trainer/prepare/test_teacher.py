"""dataset.teacher, against a stand-in for its server. The teacher's answer is a prompt's last word."""

import json
import random
from pathlib import Path

import pytest

from finetune_api.identity import what_hash
from finetune_api.protocol.job_file import TEACHER_KEY_VARIABLE
from finetune_api.reasons import JobError
from finetune_api.spec.teacher import Teacher
from finetune_trainer.inputs.model_files import resolve_model
from finetune_trainer.prepare.preview import preview
from finetune_trainer.prepare.survey import survey_model
from finetune_trainer.run.questions import parse_questions
from finetune_trainer.run.teacher_replies import KeptReplies, Reply
from finetune_trainer.scoring import chat_client
from finetune_trainer.stores.locations import open_store
from tests.support.chat_stand_in import chat_server, completion, openai_error, running
from tests.support.evaluating import channel_for, complete, job_named, prepare, rows_of, scores_of
from tests.support.families import FAMILIES
from tests.support.tiny_model import WORDS, write_jsonl

KEY = "sk-teachers-key-0451"


def prompts(count):
    choose = random.Random(0)
    return [" ".join([*choose.sample(WORDS, 7), WORDS[number % 3]]) for number in range(count)]


@pytest.fixture
def teacher(here, monkeypatch):
    monkeypatch.setenv(TEACHER_KEY_VARIABLE, KEY)
    monkeypatch.setattr(chat_client, "PAUSES", (0.01,))
    write_jsonl(here / "prompts.jsonl", [{"prompt": each} for each in prompts(60)])
    with running(chat_server(lambda prompt: prompt.split()[-1], KEY)) as server:
        yield server


@pytest.fixture
def job(teacher):
    def named(run="run", settings=None, dataset=None, **changes):
        own = {"uri": "./prompts.jsonl", "eval": {"uri": None, "rows": 12}}
        own["teacher"] = {"uri": teacher.uri, "model": "big"} | (settings or {})
        return job_named(run, dataset=own | (dataset or {}), **changes)

    return named


def previewed(job, count=1):
    return preview(channel_for(job), resolve_model(job, "model.uri", "./model", "main"), count)


def held_out(run="run"):
    return parse_questions(Path(f"runs/{run}/prepared/questions.jsonl").read_bytes())


def test_each_answer_is_paid_for_once_and_the_brief_stays_with_the_teacher(job, teacher):
    briefed = {"settings": {"systemPrompt": "A long brief."}, "dataset": {"systemPrompt": "Short."}}
    model = resolve_model(job(), "model.uri", "./model", "main")
    assert survey_model(channel_for(job(**briefed)), model).facts.teacher_requests == 60
    assert (previewed(job(**briefed)).teacher_requests, teacher.requests, Path("runs").exists()) == (60, [], False)

    outcome = prepare(job(**briefed))
    assert {json.dumps(each["messages"][:-1]) for each in teacher.requests} == {
        '[{"role": "system", "content": "A long brief."}]'
    }
    assert (outcome.facts.rows, outcome.facts.teacher_rows, len(teacher.requests)) == (48, 48, 60)
    assert outcome.teaching.to_json() == {
        "answers": 60,
        "totalAnswers": 60,
        "newAnswers": 60,
        "promptTokens": 3000,
        "completionTokens": 180,
    }
    assert all(each.expected == each.prompt.split()[-1] for each in held_out())
    shown = previewed(job(**briefed))
    assert (shown.teacher_requests, "brief" in shown.examples[0].text) == (0, False)

    write_jsonl(Path("prompts.jsonl"), [{"prompt": each} for each in [*prompts(65), prompts(65)[-1]]])
    assert prepare(job("next", **briefed)).teaching.new_answers == len(teacher.requests) - 60 == 5
    assert len(list(Path("runs/.teachers").rglob("*.jsonl"))) == 1


def test_the_key_and_the_limits_are_no_part_of_the_runs_name(job):
    edited = job(settings={"secret": {"name": "llm"}, "maxRequests": 5, "concurrency": 1, "maxTokens": 4096})
    names = [what_hash("ns", each.spec) for each in (job(), edited, job(settings={"systemPrompt": "Other."}))]
    assert names[0] == names[1] != names[2]


def test_too_many_requests_are_refused_before_the_first(job, teacher):
    with pytest.raises(JobError, match=r"dataset.teacher.maxRequests is 59, and this run needs 60 new answers"):
        prepare(job(settings={"maxRequests": 59}))
    assert teacher.requests == []


def test_a_teacher_that_goes_down_half_way_is_asked_only_for_the_rest(job, teacher):
    teacher.fault = lambda *_: 503 if len(teacher.requests) > 25 else None
    with pytest.raises(JobError, match=r"big at .* answers 503") as caught:
        prepare(job(settings={"concurrency": 1}))
    assert caught.value.reason == "TeacherUnavailable"
    teacher.fault, teacher.script = lambda *_: None, [(429, {}, {"retry-after-ms": "20"})]
    assert prepare(job()).teaching.new_answers == 35


def test_a_wrong_key_fails_at_once(job, teacher, monkeypatch):
    monkeypatch.setenv(TEACHER_KEY_VARIABLE, "sk-another-key")
    with pytest.raises(JobError, match=r"answers 401.*Check its secret") as caught:
        prepare(job())
    assert (caught.value.reason, len(teacher.requests) <= 16) == ("InvalidTeacher", True)


def test_a_refused_cut_or_empty_reply_drops_its_row_and_more_room_asks_again(job, teacher):
    faults = [openai_error(400, "It exceeds the context length."), completion("red red", "length"), completion(" ")]
    by_prompt = dict(zip(prompts(3), faults, strict=True))
    teacher.fault = lambda _, prompt: by_prompt.get(prompt)
    outcome = prepare(job())
    (message,) = (each.message for each in outcome.warnings if each.reason == "RowsDropped")
    assert "1 with a prompt that the teacher refused, first ./prompts.jsonl line 1" in message
    assert "1 with a reply that the teacher had not ended, first ./prompts.jsonl line 2" in message
    assert "1 with an empty reply of the teacher, first ./prompts.jsonl line 3" in message
    teacher.fault = lambda *_: None
    roomier = prepare(job("roomier", settings={"maxTokens": 8192}))
    assert (roomier.teaching.new_answers, roomier.facts.dropped) == (2, 1)


def test_a_teacher_that_fails_on_many_rows_is_not_asked_the_rest(job, teacher):
    teacher.fault = lambda *_: completion("red", "length")
    with pytest.raises(JobError, match=r"7 unusable replies.*Raise dataset.teacher.maxTokens"):
        prepare(job(settings={"concurrency": 1}))
    assert len(teacher.requests) == 7


def test_calls_and_reasoning_are_kept_and_the_key_is_not(job, teacher):
    call = {"id": "1", "type": "function", "function": {"name": "paint", "arguments": '{"colour": "red"}'}}
    tools = [{"type": "function", "function": {"name": "paint", "parameters": {"type": "object"}}}]
    write_jsonl(Path("prompts.jsonl"), [{"prompt": each, "tools": tools} for each in prompts(30)])
    teacher.fault = lambda *_: completion(None, tool_calls=[call], reasoning_content=f"My key is {KEY}.")
    FAMILIES["Qwen3"].build(Path("qwen"))
    prepare(job(model={"uri": "./qwen"}))
    assert teacher.requests[0]["tools"] == tools
    assert (held_out()[0].expected_calls, held_out()[0].reasons) == (
        [{"name": "paint", "arguments": {"colour": "red"}}],
        True,
    )
    assert not any(KEY.encode() in each.read_bytes() for each in Path("runs").rglob("*") if each.is_file())
    assert "My key is ***." in next(Path("runs/.teachers").rglob("*.jsonl")).read_text()


@pytest.mark.parametrize(
    ("name", "text", "requests"),
    [
        ("one-column.csv", '\ufeffQuestion\r\n"red, green"\r\nblue\r\n', 2),
        ("gaps.csv", "id;question;answer\n1;red;\n2;blue;green\n3;green;\n", 2),
        ("swift.jsonl", '{"query": "red", "solution": "blue"}\n{"query": "green", "solution": null}\n', 1),
        ("later.jsonl", '{"prompt": "red"}\n{"prompt": "green", "completion": "blue"}\n', 1),
        ("alpaca.json", '[{"instruction": "red", "input": "blue"}, {"instruction": "green", "output": ""}]', 2),
        ("chat.jsonl", '{"messages": [{"role": "user", "content": "red"}]}\n', 1),
    ],
)
def test_rows_without_an_answer_are_found_in_every_form(job, name, text, requests):
    Path(name).write_text(text, encoding="utf-8")
    shown = previewed(job(dataset={"uri": f"./{name}", "eval": None}, evaluation=None))
    assert (shown.teacher_requests, shown.dropped) == (requests, 0)


@pytest.mark.parametrize(
    ("row", "columns", "message"),
    [
        ({"text": "red"}, {}, "every row is read as a plain text"),
        ({"prompt": "red", "reply": "blue"}, {"completion": "replay"}, '"replay", and no row has an answer there'),
        ({"prompt": "red", "label": "billing"}, {}, 'has a "label" and no answer'),
        ({"question": "red", "context": "blue"}, {}, "may make no sense without the context"),
    ],
)
def test_rows_that_would_be_misread_are_refused(job, row, columns, message):
    write_jsonl(Path("prompts.jsonl"), [row])
    with pytest.raises(JobError, match=message):
        previewed(job(dataset={"columns": columns, "eval": None}, evaluation=None))


def test_own_answers_are_held_out_first_and_the_teacher_is_scored_on_them(ranks, job, teacher):
    rows = [{"prompt": each} for each in prompts(90)]
    own = [row | {"completion": row["prompt"].split()[-1]} for row in rows[:14]]
    write_jsonl(Path("prompts.jsonl"), [*rows[14:], *own])
    wrong, silent = ({row["prompt"] for row in each} for each in (own[:5], own[5:8]))
    teacher.fault = lambda _, prompt: "grey" if prompt in wrong else completion("") if prompt in silent else None
    gate = [{"metric": "exactMatch", "noWorseThan": "teacher", "tolerance": 0.02}]
    untaught = job(dataset={"eval": {"uri": None, "rows": 20}}, evaluation={"gate": gate}, training={"maxSteps": 1})
    assert previewed(untaught).teacher_requests == 90
    outcome = complete(ranks, untaught)
    score = scores_of(outcome)["exactMatch"]
    assert (score.rows, score.teacher, score.is_agreement) == (14, pytest.approx(6 / 11), None)
    assert "worse than the teacher's 0.545 by more than 0.02" in outcome.result.gate.failures[0]
    assert sum(row["teacher"] is None for row in rows_of("run")) == 3
    assert "76 of the rows are model-labelled, by big" in Path("runs/run/model/README.md").read_text()
    assert len(teacher.requests) == 90


def test_with_only_the_teachers_answers_the_score_is_called_agreement(ranks, job, teacher):
    score = scores_of(complete(ranks, job()))["exactMatch"]
    assert (score.teacher, score.is_agreement, len(teacher.requests)) == (1, True, 60)
    assert "agreement with it, and not accuracy" in Path("runs/run/model/README.md").read_text()


def test_jobs_that_share_the_replies_lose_none_and_nor_does_one_that_is_killed(here):
    def opened():
        return KeptReplies(open_store(job_named("any"), "output.uri", "./runs"), Teacher(uri="http://t/v1", model="m"))

    opened().keep(Reply(request="killed", text="0"))
    with opened() as first, opened() as second:
        first.keep(Reply(request="first", text="1"))
        second.keep(Reply(request="second", text="2"))
    assert [opened().get(each).text for each in ("killed", "first", "second")] == ["0", "1", "2"]


def write_with_own_answers(here, column="completion"):
    write_jsonl(here / "prompts.jsonl", [{"prompt": each, column: each.split()[-1]} for each in prompts(60)])


def test_a_teacher_that_is_never_right_lets_no_model_pass(job, teacher, ranks, here):
    write_jsonl(here / "prompts.jsonl", [{"prompt": each, "completion": "another"} for each in prompts(60)])
    gate = [{"metric": "exactMatch", "noWorseThan": "teacher", "tolerance": 0.02}]
    (failure,) = complete(ranks, job(evaluation={"gate": gate})).result.gate.failures
    assert "is 0 for the teacher, so any model would pass" in failure


def test_the_scores_say_how_many_rows_the_teacher_has_answered(job, ranks, here):
    write_with_own_answers(here)
    with running(chat_server(lambda prompt: "" if prompt.endswith(WORDS[0]) else "red", KEY)) as server:
        outcome = complete(ranks, job(settings={"uri": server.uri}))
    answered = sum(row["teacher"] is not None for row in rows_of("run"))
    assert 0 < answered == scores_of(outcome)["exactMatch"].teacher_rows < 12
    assert f"only on the {answered} of 12 rows" in Path("runs/run/model/README.md").read_text()


def test_answers_in_a_column_with_an_unusual_name_are_pointed_out(job, here):
    write_with_own_answers(here, "Correct Team")
    (warning,) = [each for each in previewed(job()).warnings if each.reason == "UnusedColumns"]
    assert '"Correct Team", name that in dataset.columns.completion' in warning.message


def test_a_run_that_needs_no_new_answer_is_within_any_limit(job, teacher, here):
    write_with_own_answers(here)
    prepare(job())
    assert prepare(job("again", {"maxRequests": 1})).kind == "Prepared"
