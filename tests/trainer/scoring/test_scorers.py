"""What each scorer makes of an answer, and what happens when one fails."""

import json
import random
import re
import statistics
from pathlib import Path

import pytest

from finetune_api.reasons import JobError
from finetune_trainer.scoring import function_scorer, judge
from tests.support.chat_stand_in import judge_server, running
from tests.support.evaluating import answer, complete, job_named, prepare, publish, rows_of, scores_of
from tests.support.servers import serving
from tests.support.tiny_model import WORDS, pairs, write_jsonl


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(judge, "PAUSES", (0, 0))
    monkeypatch.setattr(function_scorer, "PAUSES", (0, 0))


def test_the_scores_agree_with_a_computation_over_the_written_rows(here, ranks):
    choose = random.Random(0)
    rows = [{"word": choose.choice(WORDS[:3]), "n": choose.choice([1, 1, 1, 2])} for _ in range(60)]
    write_jsonl(Path("rows.jsonl"), rows)
    Path("score.py").write_text(
        "def has_word(completions, word): return list(map(str.__contains__, completions, word))"
    )
    derive = {"prompt": "say {{ word }}", "completion": '{{ {"a": word, "n": n} | tojson }}'}
    scorers = [{"type": each} for each in ("exactMatch", "json", "number")]
    scorers.append({"type": "function", "uri": "./score.py", "function": "has_word"})
    dataset = {"uri": "./rows.jsonl", "derive": derive, "eval": {"uri": None, "rows": 20, "overlap": "keep"}}
    job = job_named("run", dataset=dataset, training={"maxSteps": 80}, evaluation={"scorers": scorers})
    scores = scores_of(complete(ranks, job))

    def by_hand(row, model):
        text, expected = row[model], json.loads(row["expected"])
        try:
            value, is_valid = json.loads(text), True
        except ValueError:
            value, is_valid = {}, False
        fields = {f"json/fields/{key}": isinstance(value, dict) and value.get(key) == expected[key] for key in expected}
        return fields | {
            "exactMatch": text == row["expected"],
            "json/valid": is_valid,
            "json/exact": value == expected,
            "number": re.findall(r"\d+", text)[-1:] == [str(expected["n"])],
            "has_word": expected["a"] in text,
        }

    for model in ("base", "tuned"):
        ours = [by_hand(row, model) for row in rows_of("run")]
        assert [row["scores"][model] for row in rows_of("run")] == ours
        for metric in ours[0]:
            assert getattr(scores[metric], model) == pytest.approx(statistics.fmean(row[metric] for row in ours))
    assert scores["exactMatch"].base < scores["exactMatch"].tuned < 1


@pytest.mark.parametrize(
    ("evaluation", "complaint"),
    [
        ({"scorers": [{"type": "json"}]}, "no expected answer is JSON"),
        ({"scorers": [{"type": "number"}]}, "no expected answer has a number"),
        ({"scorers": [{"type": "toolCalls"}]}, "no expected answer calls a tool"),
        ({"scorers": [{"type": "function", "uri": "./score.py", "function": "gut"}]}, "no function gut"),
        ({"scorers": [{"type": "function", "uri": "./none.py", "function": "good"}]}, "none.py is no file"),
        ({"scorers": [{"type": "function", "uri": "./score.py", "function": "odd"}]}, "takes expectd"),
        ({"scorers": [{"type": "function", "uri": "./score.py", "function": "nan"}]}, "returned NaN"),
    ],
)
def test_prepare_refuses_a_scorer_that_could_not_work(here, evaluation, complaint):
    Path("score.py").write_text("def odd(expectd): pass\ndef nan(prompts): return [float('nan')]")
    with pytest.raises(JobError, match=complaint) as refusal:
        prepare(job_named("run", evaluation=evaluation))
    assert refusal.value.reason == "InvalidScorer"


def test_a_judge_is_retried_named_never_counted_and_asked_once_for_each_answer(here, ranks, monkeypatch):
    monkeypatch.setenv("FINETUNE_SECRET_JUDGE", "sk-the-judges-key")
    with serving(judge_server(lambda case: "done" in case["answer"], key="sk-the-judges-key")) as server:
        scorer = {
            "type": "judge",
            "uri": f"http://127.0.0.1:{server.server_port}/v1",
            "model": "big",
            "rubric": "Ends.",
        }
        with pytest.raises(JobError, match=r"answers 404.*usually ends in /v1"):
            prepare(job_named("run", evaluation={"scorers": [scorer | {"uri": scorer["uri"][:-3]}]}))
        job = job_named("run", evaluation={"scorers": [scorer]}, output={"alias": "latest"})
        answer(ranks, job)

        server.script = ["It does not pass."] * 100
        with pytest.raises(JobError, match=r"the judge big at .* neither PASS nor FAIL") as failure:
            publish(job)
        assert failure.value.reason == "ScorerFailed"
        assert not Path("runs/latest").exists()
        assert "scores" not in json.loads(Path("runs/run/result.json").read_text())

        server.script = [429, 503]
        score = scores_of(publish(job))["judge"]
        assert score.tuned == pytest.approx(statistics.fmean("done" in row["tuned"] for row in rows_of("run")))
        assert score.base < score.tuned
    assert scores_of(complete(ranks, job))["judge"] == score
    assert not any(b"sk-the-judges" in path.read_bytes() for path in Path("runs").rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("PASS", True),
        ("It would pass, but is rude.\n**Verdict:** Fail.", False),
        ("It is polite. PASS", True),
        ("It does not PASS", None),
        ("PASS or FAIL", None),
        ("", None),
    ],
)
def test_only_a_clear_verdict_counts(reply, verdict):
    assert judge.verdict_in(reply) is verdict


def test_a_function_that_fails_is_retried_and_then_named(here, ranks):
    Path("score.py").write_text(
        "import os\n"
        "def flaky(completions, expected):\n"
        "    if os.listdir('faults'):\n"
        "        os.remove('faults/' + os.listdir('faults')[0])\n"
        "        raise ConnectionError('down')\n"
        "    return [None if 'red' in each else len(each) for each in expected]\n"
    )
    Path("faults").mkdir()
    job = job_named("run", evaluation={"scorers": [{"type": "function", "uri": "./score.py", "function": "flaky"}]})
    answer(ranks, job)
    for number in range(5):
        Path(f"faults/{number}").touch()
    with pytest.raises(JobError, match=r"flaky in \./score\.py raised ConnectionError at line 5: down"):
        publish(job)
    score = scores_of(publish(job))["flaky"]
    lengths = [len(row["expected"]) for row in rows_of("run") if "red" not in row["expected"]]
    assert (score.rows, score.tuned) == (len(lengths), pytest.approx(statistics.fmean(lengths)))
    assert score.rows < 7


def test_a_judge_that_passes_even_the_base_models_answers_is_warned_of(here, ranks):
    write_jsonl(here / "eval.jsonl", pairs(16, seed=3))

    def warnings_with(passes, model):
        with running(judge_server(passes)) as server:
            scorer = {"type": "judge", "uri": server.uri, "model": model, "rubric": "Ends."}
            return [
                each.reason for each in complete(ranks, job_named("run", evaluation={"scorers": [scorer]})).warnings
            ]

    assert "JudgePassedAll" in warnings_with(lambda _: True, "lenient")
    assert "JudgePassedAll" not in warnings_with(lambda case: "done" in case["answer"], "strict")
