"""`run` with a gate, `runs`, `promote`, `chat` and the Python package, as a user calls them."""

import json
import shutil

import pytest

import finetune
from finetune_cli.display.output import harmless_lines
from finetune_trainer.runtime.files import edited
from tests.support.command_line import command
from tests.support.evaluating import BASE, answer, job_named, plain_answers, publish
from tests.support.specs import manifest

RUNS = {"slow": 0.001, "fast": 0.01, "barred": 0.02}


def changes_of(run):
    changes = {
        "training": {"learningRate": RUNS[run]},
        "dataset": {"systemPrompt": "say"},
        "output": {"alias": "latest"},
    }
    gate = [{"metric": "evalLoss", "atMost": 0 if run == "barred" else 100}]
    return changes | {"lora": {}, "evaluation": {"maxNewTokens": 2, "gate": gate}}


@pytest.fixture(scope="module")
def here(inputs, ranks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("iterating")
    shutil.copytree(inputs, folder, dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for run in RUNS:
            answer(ranks, job := job_named(run, **changes_of(run)))
            publish(job)
            (folder / f"{run}.json").write_text(json.dumps(manifest(base=BASE, runName=run, **changes_of(run))))
    return folder


def test_run_exits_1_for_a_failed_gate_and_still_prints_the_scores(here):
    done = command("run", here / "barred.json", "-o", "json", code=1)
    assert json.loads(done.stdout)["gate"]["passed"] is False
    assert "GateFailed: The gate failed, so nothing was published: evalLoss is" in done.stderr
    with pytest.raises(finetune.FineTuneError, match="must be at most 0") as failure:
        finetune.run(here / "barred.json")
    assert (failure.value.reason, failure.value.result.scores[0].metric) == ("GateFailed", "exactMatch")


def test_runs_shows_what_differs_and_names_the_best(here):
    headings, *rows = (line.split() for line in command("runs", here / "runs").stdout.splitlines())
    assert headings == ["Run", "Begun", "State", "Alias", "training.learningRate", "exactMatch", "evalLoss"]
    assert [row[0] for row in rows] == list(RUNS)
    assert rows[2][3:5] == ["gate", "failed"]
    assert command("runs", here / "slow.json", "--best", "evalLoss").stdout == f"{here}/runs/fast\n"
    on_a_claim = command("runs", "pvc://disk/runs", "--claim", f"disk={here}", "--best", "exactMatch")
    assert on_a_claim.stdout == "pvc://disk/runs/fast\n"
    assert "Did you mean evalLoss" in command("runs", here / "runs", "--best", "evalloss", code=1).stderr
    assert "Did you mean runs" in command("runs", here / "runz", code=1).stderr
    assert [each.result.gate.passed for each in finetune.runs(here / "runs")] == [True, True, False]


def test_best_warns_of_runs_that_answered_different_numbers_of_rows(here, tmp_path):
    shutil.copytree(here / "runs", tmp_path / "runs", symlinks=True)
    assert "different rows" not in command("runs", tmp_path / "runs", "--best", "exactMatch").stderr
    with edited(tmp_path / "runs/slow/result.json") as result:
        result["scores"][0]["rows"] = 2
    assert "different rows" in command("runs", tmp_path / "runs", "--best", "exactMatch").stderr


def test_promote_moves_an_alias_either_way(here):
    assert command("promote", here / "runs/latest", "--alias", "live").stdout == "live now leads to fast.\n"
    assert "It led to fast" in command("promote", "runs/slow/adapter/", "--alias", "live", cwd=here).stdout
    assert "--force" in command("promote", here / "barred.json", "--alias", "live", code=1).stderr
    assert "is no alias" in command("promote", here / "runs/slow", "--alias", "fast", code=1).stderr
    assert "An empty name" in command("promote", "", "--alias", "live", code=1).stderr
    assert "is no name" in command("promote", here / "runs/slow", "--alias", "../x", code=1).stderr
    assert (here / "runs/live").readlink().name == "slow"


def test_chat_answers_with_the_runs_system_prompt_and_remembers_the_conversation(here):
    def plain(prompt, adapter):
        return plain_answers(here / "model", [prompt], 8, adapter and here / "runs/fast/adapter", system="say")[0]

    def shown(text):
        return harmless_lines(text) + "\n"

    options = ("--max-new-tokens", 8)
    assert command("chat", here / "fast.json", "--base", "-p", "say cat", *options).stdout == shown(
        plain("say cat", None)
    )
    first = plain("say cat", True)
    turns = [
        {"role": role, "content": text} for role, text in (("user", "say cat"), ("assistant", first), ("user", "red"))
    ]
    talk = command("chat", here / "runs/latest", *options, input="say cat\nred\n")
    assert talk.stdout == shown(first) + shown(plain(turns, True))
