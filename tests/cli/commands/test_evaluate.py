"""`finetune evaluate` and `predict`, on a run and on a served model, and a sweep under `finetune run`."""

import json
import shutil
import subprocess
import sys
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import finetune
from tests.support.chat_stand_in import completion, openai_error
from tests.support.evaluating import complete, job_named, plain_answers, scores_of
from tests.support.servers import serving
from tests.support.specs import manifest
from tests.support.ticket_rows import tickets, write_csv
from tests.support.tiny_model import write_jsonl

READING = {"derive": {"prompt": "{{ message }}", "completion": "{{ team }}"}, "systemPrompt": "Route it."}


def exported(rows, *columns):
    whole = (
        {"id": str(number), "message": each["prompt"], "team": each["completion"]} for number, each in enumerate(rows)
    )
    return [{name: row[name] for name in columns or row} for row in whole]


@pytest.fixture(scope="module")
def trained(inputs, ranks, tmp_path_factory):
    """A folder with a finished run, and that run's scores."""
    folder = shutil.copytree(inputs, tmp_path_factory.mktemp("evaluate") / "work")
    write_csv(folder / "tickets.csv", exported(tickets(40)))
    write_csv(folder / "held-out.csv", exported(tickets(12, seed=1)))
    with chdir(folder):
        rows = {"uri": "./tickets.csv", "eval": {"uri": "./held-out.csv"}} | READING
        return folder, scores_of(complete(ranks, job_named("run", dataset=rows, evaluation={"maxNewTokens": 6})))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/finetune"


def command(folder, *arguments, code=0):
    done = subprocess.run(
        [sys.executable, "-m", "finetune_cli.app", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == code, done.stderr
    return done


def model_server(answer):
    """`answer` gives a request's reply, as a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            status, reply = answer(body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 32

    server = Server(("127.0.0.1", 0), Handler)
    server.requests = []
    return server


def test_a_run_gets_the_scores_of_its_own_evaluation_and_none_on_rows_that_it_trained_on(trained, tmp_path, cache):
    folder, own = trained
    write_csv(tmp_path / "rows.csv", exported([*tickets(12, seed=1), *tickets(1)]))
    found = finetune.evaluate(folder / "runs/run", tmp_path / "rows.csv")
    scores = {each.metric: each for each in found.scores}
    assert list(scores) == list(own)
    for metric, each in own.items():
        assert scores[metric].to_json() == pytest.approx(each.to_json(), abs=1e-4)
    assert "are not scored, since the model has trained on them" in found.notes[0]
    assert list(cache.iterdir()) == []


def test_predict_keeps_each_row_with_its_own_columns_and_gives_the_answers_of_plain_generate(trained, tmp_path):
    folder, _ = trained
    rows = [*exported(tickets(3, seed=2), "id", "message"), {"id": "last", "message": ""}]
    write_csv(tmp_path / "new.csv", rows)
    output = command(tmp_path, "predict", folder / "runs/run", "new.csv", "--max-new-tokens", "6").stdout
    lines = [json.loads(line) for line in output.splitlines()]
    assert [{key: line[key] for key in line if not key.startswith("prediction")} for line in lines] == rows
    answers = plain_answers(folder / "runs/run/model", [each["message"] for each in rows[:-1]], 6, system="Route it.")
    assert [each["prediction"] for each in lines] == [*answers, None]


def test_rows_without_the_system_prompt_that_a_column_gave_in_training_get_it(inputs, ranks, tmp_path, monkeypatch):
    monkeypatch.chdir(here := shutil.copytree(inputs, tmp_path / "work"))
    held_out = tickets(12, seed=1)
    for name, rows in (("tickets.csv", tickets(20)), ("held-out.csv", held_out)):
        write_csv(here / name, [each | {"system": "Route it."} for each in rows])
    write_csv(here / "bare.csv", held_out)
    rows = {"uri": "./tickets.csv", "eval": {"uri": "./held-out.csv"}}
    complete(ranks, job_named("run", dataset=rows, training={"maxSteps": 2}, evaluation={"maxNewTokens": 6}))
    found = finetune.evaluate("runs/run", "bare.csv")
    own = json.loads((here / "runs/run/result.json").read_text())["evalLoss"]
    assert next(each.tuned for each in found.scores if each.metric == "evalLoss") == pytest.approx(own, abs=1e-4)
    answers = [each["prediction"] for each in finetune.predict("runs/run", "bare.csv", max_new_tokens=6)]
    prompts = [each["prompt"] for each in held_out]
    assert answers == plain_answers("runs/run/model", prompts, 6, system="Route it.")


def test_a_served_model_is_asked_each_row_once_though_the_first_try_fails(trained):
    folder, _ = trained
    teams = {each["prompt"]: each["completion"] for each in tickets(12, seed=1)}
    answered, quota = [], [10]

    def answer(body):
        if len(answered) >= quota[0]:
            return openai_error(429, "No money.", code="insufficient_quota")
        answered.append(body["messages"])
        return completion(teams[body["messages"][-1]["content"]])

    with serving(model_server(answer)) as server:
        url = f"http://127.0.0.1:{server.server_port}/v1"
        arguments = "evaluate", url, "held-out.csv", "--model", "big", "--like", "runs/run"
        assert "Any answers so far are kept" in command(folder, *arguments, code=1).stderr
        quota[0] = 1000
        lines = command(folder, *arguments).stdout.splitlines()
    assert (lines[0].split()[:2], lines[1].split()[:2]) == (["Metric", "big"], ["exactMatch", "1.000"])
    assert sorted(each[-1]["content"] for each in answered) == sorted(teams)
    assert answered[0][0] == {"role": "system", "content": "Route it."}


def test_a_served_models_tool_calls_are_scored_with_no_run_at_hand(tmp_path):
    tool = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
    call = {"type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    turns = [{"role": "assistant", "content": "", "tool_calls": [call]}]
    write_jsonl(
        tmp_path / "calls.jsonl", [{"messages": [{"role": "user", "content": "Add."}, *turns], "tools": [tool]}]
    )
    reply = {"choices": [{"message": {"content": None, "tool_calls": [call]}, "finish_reason": "tool_calls"}]}
    with serving(model_server(lambda _: (200, reply))) as server:
        found = finetune.evaluate(f"http://127.0.0.1:{server.server_port}/v1", tmp_path / "calls.jsonl", model="big")
    assert {each.metric: each.tuned for each in found.scores} == {"toolCalls/name": 1, "toolCalls/exact": 1}
    assert server.requests[0]["tools"] == [tool]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "http://127.0.0.1:1/v1", "held-out.csv"], "with --model NAME"),
        (["predict", "runs/run", "held-out.csv", "--model", "big"], "--model is for a served model"),
        (["evaluate", "runs/run", "held-out.csv", "--scorer", "bleu"], "--scorer is bleu. Name one of exactMatch"),
        (["evaluate", "runs/run", "held-out.csv", "--answers", "held-out.csv"], "Name a new file"),
        (["predict", "runs/run", "heldout.csv"], "heldout.csv does not exist. Did you mean held-out.csv?"),
    ],
)
def test_a_mistake_is_named(trained, arguments, message):
    assert message in command(trained[0], *arguments, code=1).stderr


@pytest.mark.long
def test_run_takes_a_sweep_and_goes_on_after_a_job_that_fails(inputs, tmp_path):
    folder = shutil.copytree(inputs, tmp_path / "work")
    spec = {"model": {"uri": "./model"}, "dataset": {"uri": "./train.jsonl"}, "output": {"uri": "./runs"}}
    job = manifest(base=spec, compute={"accelerator": "cpu"}, training={"maxSteps": 4})
    (folder / "job.json").write_text(json.dumps(job))
    swept = command(folder, "sweep", "job.json", "--set", "dataset.uri=./absent.jsonl,./train.jsonl").stdout
    (folder / "sweep.yaml").write_text(swept)
    done = command(folder, "run", "sweep.yaml", "-o", "json", code=1)
    failed, succeeded = json.loads(done.stdout)
    assert (failed["error"].partition(":")[0], succeeded["steps"]) == ("DatasetNotFound", 4)
    assert f"1 of 2 jobs failed: {failed['name']}." in done.stderr
