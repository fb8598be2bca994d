"""A run that changed no weight, or clearly got worse, is not published."""

import json
import math
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from finetune_api.reasons import JobError
from finetune_api.status.reports import Result, Ruin
from finetune_trainer.commands.runs import promote
from finetune_trainer.run.aliases import alias_target
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import Tally
from finetune_trainer.scoring.gate import gate_before_scoring
from finetune_trainer.training.ruin import count_loss, find_ruin
from tests.support.evaluating import answer, complete, job_named, prepare, publish
from tests.support.forked_ranks import outcome_of
from tests.support.local_runs import finish, start

GRPO = {"method": "grpo", "grpo": {"rewards": [{"uri": "./r.py", "function": "f"}]}}
NO_EVAL_ROWS = {"eval": None}


def ruined(evaluation=None, **changes):
    changes = {"training": {"learningRate": 5.0}, "output": {"alias": "latest"}} | changes
    return job_named("ruined", evaluation=evaluation and {"scorers": None} | evaluation, **changes)


def finding(tally, before=None, after=None, **changes):
    result = Result(steps=100, train_loss=1, base_eval_loss=before, eval_loss=after)
    facts = SimpleNamespace(global_batch_size=32, eval_rows=100)
    found = find_ruin(job_named("run", **changes).spec, facts, result, tally)
    return found and (found.warning.reason, found.ruin is not None)


def tally_of(first, last, spread=None):
    tally = Tally()
    for step in range(1, 101):
        count_loss(tally, step, 100, first if step <= 50 else last, spread)
    return tally


@pytest.mark.parametrize(
    ("tally", "before", "after", "found"),
    [
        (Tally(), 2, 1.9, None),
        (Tally(), 2, 2.09, ("ModelGotWorse", False)),
        (Tally(), 2, 2.11, ("ModelGotWorse", True)),
        (Tally(), 0.001, 0.002, None),
        (Tally(), 2, 2, ("NothingLearned", True)),
        (Tally(idle_steps=100), None, None, ("NothingLearned", True)),
        (tally_of(2, 3.2), None, None, None),
        (tally_of(2, 3.3), None, None, ("ModelGotWorse", True)),
        (Tally(first_loss=2, opening_loss=(90, 10), closing_loss=(70, 10)), None, None, ("ModelGotWorse", True)),
        (Tally(), None, None, None),
    ],
)
def test_only_a_clear_rise_of_the_loss_ruins_a_run(here, tally, before, after, found):
    assert finding(tally, before, after) == found


@pytest.mark.parametrize(
    ("tally", "before", "after", "found"),
    [
        (Tally(eval_errors={0: 0.05, 100: 0.05}), -0.5, -0.37, ("ModelGotWorse", False)),
        (Tally(eval_errors={0: 0.05, 100: 0.05}), -0.5, -0.35, ("ModelGotWorse", True)),
        (Tally(eval_errors={0: 0, 100: 0}), -1, -1, None),
        (tally_of(-0.5, -0.3, 0.5), None, None, None),
        (tally_of(-0.5, -0.2, 0.5), None, None, ("ModelGotWorse", True)),
    ],
)
def test_only_a_fall_beyond_its_interval_ruins_a_run_on_rewards(here, tally, before, after, found):
    assert finding(tally, before, after, **GRPO) == found


@pytest.mark.parametrize(
    ("evaluation", "worse", "idle"),
    [
        (None, "failed", "failed"),
        ({"rows": 5}, "failed", "failed"),
        ({"gate": []}, None, None),
        ({"gate": [{"metric": "evalLoss", "atMost": 99}]}, "unchecked", "failed"),
    ],
)
def test_own_rules_replace_worse_and_only_an_empty_gate_lifts_both(here, evaluation, worse, idle):
    ruins = (Ruin(reason=each, message="Bad.") for each in ("ModelGotWorse", "NothingLearned"))
    gates = [gate_before_scoring(ruined(evaluation).spec, each) for each in ruins]
    assert [each and ("unchecked" if each.unchecked else "failed") for each in gates] == [worse, idle]


def test_with_no_evaluation_it_is_held_back_until_the_gate_is_emptied(here, ranks):
    job = ruined(dataset=NO_EVAL_ROWS)
    prepare(job)
    (failure,) = outcome_of(ranks(job, program="training")).result.failed_gate.failures
    assert "its training loss rose" in failure
    assert "evaluation: {gate: []}" in failure
    assert "It failed its gate" in Path("runs/ruined/model/README.md").read_text()
    assert publish(job).result.failed_gate
    assert prepare(ruined(dataset=NO_EVAL_ROWS, owner="another.1")).result.failed_gate.failures == [failure]
    with pytest.raises(JobError, match="has failed its gate"):
        promote(RunFolder(job).output, job.run_name, "latest", force=False)
    with_a_sample = ruined(dataset=NO_EVAL_ROWS, output={"samples": [{"prompt": "say red"}]})
    assert prepare(with_a_sample).is_trained
    assert outcome_of(ranks(with_a_sample, program="evaluation")).result.failed_gate
    assert alias_target(RunFolder(job).output, "latest") is None

    lifted = ruined({"gate": []}, dataset=NO_EVAL_ROWS)
    assert answer(ranks, lifted) == []
    assert [each.reason for each in prepare(lifted).warnings if "Worse" in each.reason] == ["ModelGotWorse"]
    assert (publish(lifted).result.gate, alias_target(RunFolder(job).output, "latest")) == (None, "ruined")
    assert "its gate" not in Path("runs/ruined/model/README.md").read_text()
    assert prepare(job).result.failed_gate


def test_rules_against_an_alias_that_does_not_exist_do_not_let_it_through(here, ranks):
    rule = {"metric": "evalLoss", "noWorseThan": "alias", "tolerance": 10**6}
    job = ruined({"maxNewTokens": 2, "gate": [rule]})
    assert "its eval loss rose" in complete(ranks, job).result.failed_gate.message
    assert alias_target(RunFolder(job).output, "latest") is None
    complete(ranks, job_named("good", evaluation=None, output={"alias": "latest"}))
    assert complete(ranks, job).result.gate.passed


def test_a_run_that_an_earlier_release_finished_keeps_its_verdict_even_if_it_is_delivered_again(here, ranks):
    job, run = ruined(), Path("runs/ruined")
    answer(ranks, job)
    stored = json.loads((run / "result.json").read_text())
    del stored["gate"], stored["ruin"]
    (run / "result.json").write_text(json.dumps(stored))
    (run / "state/judged.json").unlink()
    assert prepare(job).result.gate is None
    shutil.rmtree(run / "model")
    assert answer(ranks, job) == ["training"]
    assert RunFolder(job).result().gate is None


@pytest.mark.long
def test_finetune_run_fails_for_it_and_again_when_it_is_adopted(here):
    for _ in range(2):
        log = finish(start(here, "ruined", training={"learningRate": 5.0}), code=1)
        assert "GateFailed: The gate failed, so nothing was published: The model ended worse than it began" in log
    assert "nothing was trained" in log
    lifted = {"training": {"learningRate": 5.0}, "evaluation": {"gate": [], "maxNewTokens": 2}}
    assert "gate" not in finish(start(here, "ruined", **lifted))


def test_rewards_that_collapse_are_measured_against_their_own_spread(here, ranks):
    Path("r.py").write_text(
        "def f(completions, trainer_state):\n"
        "    step = trainer_state.global_step if trainer_state else 0\n"
        "    return [index % 2 - 10 * step for index in range(len(completions))]\n"
    )
    grpo = GRPO["grpo"] | {"numGenerations": 2, "maxCompletionLength": 2}
    job = job_named("run", method="grpo", grpo=grpo, training={"maxSteps": 2}, evaluation=None)
    answer(ranks, job)
    assert "its mean reward on the eval rows fell" in RunFolder(job).result().failed_gate.message
    first = json.loads(Path("runs/run/metrics.jsonl").read_text().splitlines()[0])
    assert first["evalLossError"] == pytest.approx(math.sqrt(3 / 7 * 4 / 7 / 6))
