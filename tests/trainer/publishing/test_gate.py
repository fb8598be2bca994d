"""Only a run that passes is published, and an alias moves only as docs/guides/publishing.md says."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from finetune_api.reasons import JobError
from finetune_cli.commands.runs import _best_of, _state
from finetune_cli.display.output import InputError
from finetune_trainer.commands.runs import list_runs, promote
from finetune_trainer.report.run_report import run_report
from finetune_trainer.run.aliases import Alias, alias_target
from finetune_trainer.run.folder import RunFolder
from tests.support.evaluating import answer, complete, job_named, prepare, publish

RATES = {"poor": 0.0005, "fair": 0.003, "good": 0.01, "ruined": 5.0}
AGAINST_THE_ALIAS = [{"metric": "evalLoss", "noWorseThan": "alias"}]


def job(run, gate=AGAINST_THE_ALIAS, **options):
    evaluation = {"maxNewTokens": 2, "gate": gate} if gate is not None else None
    training = {"learningRate": RATES[run]}
    return job_named(run, training=training, output={"alias": "latest"}, evaluation=evaluation, **options)


def output():
    return RunFolder(job("good")).output


def latest():
    return alias_target(output(), "latest")


@pytest.fixture(scope="module")
def trained(inputs, ranks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    shutil.copytree(inputs, folder, dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for run in RATES:
            answer(ranks, job(run))
    return folder / "runs"


@pytest.fixture(autouse=True)
def runs(here, trained):
    """All have been trained and have answered, with no alias yet."""
    shutil.copytree(trained, here / "runs")


def test_a_ruined_run_is_not_published_until_its_bar_is_lowered(ranks):
    first = publish(job("good"))
    assert (first.result.gate.passed, latest()) == (True, "good")
    assert first.result.gate.note == "First run for the alias latest: nothing to compare with."
    assert "AliasNotCompared" not in [each.reason for each in first.warnings]

    gate = [{"metric": "evalLoss", "noWorseThan": "base"}]
    result = complete(ranks, job("ruined", gate)).result
    loss = result.scores[-1]
    assert result.gate.failures == [f"evalLoss is {loss.tuned:.3g}, worse than the base model's {loss.base:.3g}."]
    assert latest() == "good"
    with pytest.raises(JobError, match=r"has failed its gate: evalLoss is .* --force"):
        promote(output(), "ruined", "latest", force=False)

    lowered = job("ruined", [gate[0] | {"tolerance": 10**6}])
    assert answer(ranks, lowered) == []
    assert (publish(lowered).result.gate.passed, latest()) == (True, "ruined")


def test_a_gate_that_is_removed_leaves_no_verdict_and_no_warning_behind(ranks):
    publish(job("good"))
    failed = complete(ranks, job("poor"))
    assert (failed.result.gate.passed, failed.warnings[0].reason) == (False, "AnswersCut")
    assert "AnswersCut" not in [each.reason for each in prepare(job("poor", None)).warnings]
    assert publish(job("poor", None)).result.gate is None
    assert "its gate" not in Path("runs/poor/model/README.md").read_text()


@pytest.mark.parametrize(("first", "second", "passes"), [("good", "fair", False), ("fair", "good", True)])
def test_of_two_runs_that_both_saw_no_alias_the_better_ends_there(ranks, first, second, passes):
    publish(job(first))
    with pytest.raises(JobError, match=f"now leads to {first}") as moved:
        publish(job(second))
    assert moved.value.reason == "AliasMoved"
    assert complete(ranks, job(second)).result.gate.passed == passes
    assert latest() == "good"


def test_an_alias_that_moves_between_the_gate_and_the_move_is_not_taken(monkeypatch):
    from finetune_trainer.publishing.publication import Publication

    monkeypatch.setattr(Publication, "_ensure_loadable", lambda _: promote(output(), "good", "latest", force=True))
    with pytest.raises(JobError, match="now leads to good"):
        publish(job("fair"))
    assert (latest(), gates()["fair"].unchecked) == ("good", True)


def test_of_writers_that_saw_the_same_alias_exactly_one_moves_it():
    aliases = [Alias(output(), "latest") for _ in range(16)]
    for each in aliases:
        each.look()
    with ThreadPoolExecutor(16) as pool:
        moved = list(pool.map(lambda n: aliases[n].move(f"run-{n}", "", None, "publish"), range(16)))
    assert moved.count(True) == 1
    assert latest() == f"run-{moved.index(True)}"


def test_a_move_whose_writer_died_is_finished_by_the_next(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Alias, "_follow", lambda *_: None)
        publish(job("good"))
    assert latest() is None
    with pytest.raises(JobError, match="now leads to good"):
        publish(job("fair"))


@pytest.mark.parametrize("gate", [AGAINST_THE_ALIAS, None])
def test_a_job_that_is_edited_back_takes_its_alias_along_and_needs_no_device(ranks, gate):
    complete(ranks, job("fair", gate))
    complete(ranks, job("good", gate, owner="uid.2", edited=True))
    assert latest() == "good"
    back = job("fair", gate, owner="uid.3", edited=True)
    assert answer(ranks, back) == []
    assert not publish(back).result.failed_gate
    assert latest() == "fair"

    promote(output(), "poor", "latest", force=True)
    complete(ranks, back)
    assert latest() == "poor"


def test_going_back_to_a_run_that_never_passed_publishes_nothing(ranks):
    publish(job("good"))
    assert complete(ranks, job("poor")).result.failed_gate
    assert complete(ranks, job("poor", owner="uid.3", edited=True)).result.failed_gate
    assert latest() == "good"


@pytest.mark.parametrize("gate", [AGAINST_THE_ALIAS, None])
def test_adopting_a_run_again_claims_no_device_and_never_undoes_a_promote(ranks, gate):
    complete(ranks, job("fair", gate))
    complete(ranks, job("good", gate))
    assert promote(output(), "fair", "latest", force=False).previous == "good"
    again = job("good", gate, owner="another.1")
    assert prepare(again).kind == "Succeeded"
    assert "AliasNotMoved" in [each.reason for each in publish(again).warnings]
    assert latest() == "fair"


def test_a_published_run_that_fails_a_later_gate_keeps_its_alias(ranks):
    publish(job("good"))
    assert complete(ranks, job("good", [{"metric": "evalLoss", "atMost": 0}])).result.failed_gate
    assert latest() == "good"


def test_runs_are_listed_with_their_settings_scores_and_aliases():
    publish(job("good"))
    Path("runs/notes.txt").write_text("mine")
    found = {each.name: each for each in list_runs(output())}
    assert {name: each.settings["training.learningRate"] for name, each in found.items()} == RATES
    assert (found["good"].aliases, found["fair"].aliases) == (["latest"], [])
    assert found["good"].scores["evalLoss"] < found["fair"].scores["evalLoss"] < found["ruined"].scores["evalLoss"]


def gates():
    return {each.name: each.result.gate for each in list_runs(output())}


def test_a_gate_that_was_never_checked_has_not_passed():
    assert (gates()["good"].passed, gates()["good"].unchecked) == (False, True)
    with pytest.raises(JobError, match="has yet to pass its gate"):
        promote(output(), "good", "latest", force=False)
    with pytest.raises(InputError, match="has yet to pass it"):
        _best_of(list_runs(output()), "evalLoss")
    assert {_state(each) for each in list_runs(output())} == {"gate unchecked"}
    assert "Its gate has not been checked" in Path("runs/good/model/README.md").read_text()


def test_a_pass_holds_for_its_own_gate_and_alias_alone():
    publish(job("good"))
    prepare(job("good"))
    assert gates()["good"].passed
    prepare(job("good", [{"metric": "evalLoss", "atMost": 0}]))
    assert gates()["good"].unchecked


def test_an_evaluation_that_an_earlier_release_left_unfinished_has_not_passed():
    stored = json.loads(Path("runs/good/result.json").read_text())
    del stored["gate"]
    Path("runs/good/result.json").write_text(json.dumps(stored))
    Path("runs/good/state/judged.json").unlink()
    assert gates()["good"].unchecked
    prepare(job("good", None))
    assert gates()["good"] is None


@pytest.mark.parametrize("lost", ["model/config.json", "result.json", "run.json", "."])
def test_no_rule_holds_against_a_damaged_alias_until_it_is_mended(ranks, lost):
    publish(job("fair"))
    answer(ranks, job("good"))
    (path := Path("runs/fair", lost)).rename("aside")
    (failure,) = complete(ranks, job("good")).result.gate.failures
    assert re.match(r"evalLoss cannot be compared with the alias\. In fair, \S+ is gone.*\. Put it back", failure)
    assert latest() == "fair"
    Path("aside").rename(path)
    assert answer(ranks, job("good")) == []
    assert (publish(job("good")).result.gate.passed, latest()) == (True, "good")


def test_a_job_with_no_rule_against_a_damaged_alias_takes_it(ranks):
    publish(job("good"))
    Path("runs/good/result.json").write_text("{")
    outcome = complete(ranks, job("fair", [{"metric": "evalLoss", "noWorseThan": "base"}]))
    assert "AliasNotCompared" in [each.reason for each in outcome.warnings]
    assert latest() == "fair"


def test_a_published_run_that_later_fails_its_gate_says_that_its_alias_stays():
    publish(job("good"))
    stricter = job("good", gate=[{"metric": "evalLoss", "atMost": 0.0}])
    prepare(stricter)
    assert "its alias still leads to it" in publish(stricter).result.failed_gate.message
    assert latest() == "good"
    assert b"its alias still leads to it" in run_report(RunFolder(stricter), str)


def test_the_best_run_is_chosen_among_those_of_the_newest_rubric_or_function(here):
    def scored(run, value):
        (here / "score.py").write_text(f"def mine(completions): return [{value}] * len(completions)")
        evaluation = {"maxNewTokens": 2, "scorers": [{"type": "function", "uri": "./score.py", "function": "mine"}]}
        changed = job_named(run, training={"learningRate": RATES[run]}, evaluation=evaluation)
        prepare(changed)
        publish(changed)

    scored("poor", 0.9)
    scored("good", 0.1)
    assert _best_of(list_runs(output()), "mine").name == "good"
    scored("good", 0.9)
    scored("fair", 0.9)
    assert len({run.result.scores[0].scorer_digest for run in list_runs(output()) if "mine" in run.scores}) == 1
