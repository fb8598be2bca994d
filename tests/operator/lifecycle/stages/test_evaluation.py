"""The way of a job with an evaluation, and what an edit of it sets going."""

import json

import pytest

from finetune_api.status.reports import (
    MAX_OUTCOME_BYTES,
    ExportResult,
    Gate,
    Outcome,
    Progress,
    Report,
    Result,
    Ruin,
    Sample,
    Score,
)
from finetune_operator.lifecycle.inputs import result_of
from finetune_trainer.agent.termination import termination_message
from tests.operator.model_cluster import FACTS, SUCCEEDED, ModelCluster, failure
from tests.support.invariants import check_status

EVALUATION = {"scorers": [{"type": "exactMatch"}], "gate": [{"metric": "exactMatch", "atLeast": 0.9}]}
LOWER = {"gate": [{"metric": "exactMatch", "atLeast": 0.4}]}
SCORE = Score(metric="exactMatch", tuned=0.5, base=0.125, low=0.4, high=0.6, rows=256)
TO_ANSWER = Outcome(kind="Prepared", is_trained=True, facts=FACTS)


def scored(*failures):
    gate = Gate(passed=not failures, failures=list(failures))
    return Outcome(kind="Succeeded", result=Result(steps=10, train_loss=1, scores=[SCORE], gate=gate))


def new_job(**changes):
    return ModelCluster(dataset={"eval": {"rows": 8}}, **{"evaluation": EVALUATION} | changes)


def end(cluster, role, outcome):
    assert cluster.settle().ledger.workload.role == role
    cluster.end(cluster.current_pods()[0], outcome)
    check_status(cluster.settle().to_json())
    return cluster.status


def job_file_of(cluster):
    return json.loads(
        next(each for each in reversed(cluster.bodies) if each["kind"] == "ConfigMap")["data"]["job.json"]
    )


@pytest.fixture
def failed():
    cluster = new_job()
    cluster.end(cluster.train()[0], SUCCEEDED)
    end(cluster, "publish", scored("exactMatch is 0.5, and must be at least 0.9."))
    return cluster


def test_a_failed_gate_fails_the_job_with_its_numbers_and_gives_no_other_job_its_result(failed):
    status = failed.status
    assert (status.phase, status.reason, status.result.scores) == ("Failed", "GateFailed", [SCORE])
    assert "exactMatch is 0.5, and must be at least 0.9." in status.message
    assert status.display.score == "exactMatch=0.5 (base 0.125)"
    assert result_of(failed.observe().job) is None


def test_a_lowered_bar_publishes_with_no_attempt(failed):
    failed.edit(evaluation=LOWER)
    end(failed, "prepare", SUCCEEDED)
    status = end(failed, "publish", scored())
    assert (status.phase, status.reason, status.run.attempt) == ("Succeeded", "Completed", 1)


def test_an_fp8_export_that_is_added_during_training_gets_the_devices_afterwards_and_a_disk_for_its_copy():
    cluster = new_job()
    pod, scratch = cluster.train()[0], cluster.status.plan.scratch_bytes
    cluster.edit(output={"exports": [{"format": "fp8"}]})
    assert cluster.settle().run.attempt == 1
    cluster.end(pod, SUCCEEDED)
    status = end(cluster, "prepare", TO_ANSWER)
    assert (status.ledger.workload.role, status.run.attempt) == ("train", 2)
    assert status.plan.scratch_bytes == scratch + 2 * FACTS.parameters


def test_an_evaluation_that_is_removed_takes_its_verdict_along(failed):
    failed.edit(evaluation=None)
    status = end(failed, "prepare", SUCCEEDED)
    assert (status.phase, status.result.gate, status.display and status.display.score) == ("Succeeded", None, None)


def test_a_finished_run_gets_an_attempt_for_the_answers_that_it_lacks():
    cluster = new_job(evaluation=None)
    end(cluster, "prepare", SUCCEEDED)
    cluster.edit(evaluation=EVALUATION)
    assert end(cluster, "prepare", TO_ANSWER).reason == "Evaluating"
    end(cluster, "train", SUCCEEDED)
    assert end(cluster, "publish", scored()).reason == "Adopted"


def test_a_new_sample_is_answered_and_no_other_edit_wakes_a_finished_job():
    cluster = new_job(evaluation=None, output={"samples": [{"prompt": "a"}]})
    answered = Result(steps=10, train_loss=1, samples=[Sample(prompt="a", after="b")])
    cluster.end(cluster.train()[0], Outcome(kind="Succeeded", result=answered))
    cluster.settle()
    cluster.edit(reporting={"everySteps": 3})
    assert cluster.settle().phase == "Succeeded"
    cluster.edit(output={"samples": [{"prompt": "a"}, {"prompt": "c"}]})
    end(cluster, "prepare", TO_ANSWER)
    assert end(cluster, "train", SUCCEEDED).reason == "Completed"


def test_an_edit_during_training_restarts_nothing_and_applies_at_the_end():
    cluster = new_job()
    (pod,) = cluster.train()
    cluster.edit(evaluation=LOWER)
    cluster.settle()
    assert cluster.current_pods() == [pod]
    cluster.delete_pod(pod.uid)
    cluster.train()
    assert job_file_of(cluster)["spec"].get("evaluation") is None, "prepare has not checked it"
    end(cluster, "train", SUCCEEDED)
    end(cluster, "prepare", SUCCEEDED)
    assert job_file_of(cluster)["spec"]["evaluation"]["gate"] == LOWER["gate"]
    assert end(cluster, "publish", scored()).reason == "Completed"


def test_a_verdict_on_the_old_gate_does_not_count_for_the_new():
    cluster = new_job(evaluation=EVALUATION | LOWER)
    cluster.end(cluster.train()[0], SUCCEEDED)
    cluster.settle()
    cluster.end(cluster.current_pods()[0], scored())
    cluster.edit(evaluation=EVALUATION)
    assert cluster.settle().phase == "Preparing"


def test_an_alias_that_moved_is_compared_again_for_free():
    cluster = new_job(backoffLimit=0)
    cluster.end(cluster.train()[0], SUCCEEDED)
    end(cluster, "publish", failure("AliasMoved"))
    end(cluster, "prepare", TO_ANSWER)
    end(cluster, "train", SUCCEEDED)
    assert end(cluster, "publish", scored()).reason == "Completed"


def test_answers_count_as_progress_between_evictions():
    cluster = new_job(backoffLimit=0)
    for answers in range(1, 15):
        (pod,) = cluster.train()
        progress = Progress(step=10, total_steps=10, percent=100, answers=answers, total_answers=20)
        cluster.delete_pod(pod.uid)
        cluster.end(pod, Outcome(kind="Stopped", report=Report(progress=progress, latest_checkpoint=10)))
        cluster.settle()
    assert (cluster.status.reason, cluster.status.display.progress) == ("Evaluating", "10/10, answering 70%")


def test_only_a_later_run_of_a_job_may_take_its_alias_back():
    cluster = new_job()
    cluster.settle()
    assert not job_file_of(cluster)["followsAnEdit"]
    cluster.edit(trigger="again")
    cluster.settle()
    assert job_file_of(cluster)["followsAnEdit"]


def test_the_judges_key_goes_to_no_pod_with_a_device():
    judge = {"type": "judge", "uri": "http://judge/v1", "model": "big", "rubric": "Kind.", "secret": {"name": "judge"}}
    cluster = new_job(evaluation={"scorers": [judge]})
    cluster.end(cluster.train()[0], SUCCEEDED)
    cluster.settle()
    assert ["FINETUNE_SECRET_JUDGE" in json.dumps(cluster.templates[name]) for name in cluster.created] == [1, 0, 1]


def test_the_largest_verdict_fits_a_termination_message_with_its_first_scores():
    scores = [SCORE.model_copy(update={"metric": f"json/fields/{n}" + "é" * 80, "tuned": 1 / 3}) for n in range(100)]
    result = Result(steps=1, train_loss=1, scores=scores, gate=Gate(passed=False, failures=["漢" * 2000] * 48))
    message = termination_message(Outcome(kind="Succeeded", result=result).to_json())
    assert len(message.encode()) <= 2048
    told = Outcome.model_validate_json(message).result
    assert (told.gate.passed, told.scores[0].metric) == (False, scores[0].metric)


RUIN = Ruin(reason="ModelGotWorse", message="The model ended worse than it began.")
RUINED = Outcome(
    kind="Succeeded", result=Result(steps=10, train_loss=9, ruin=RUIN, gate=Gate(passed=False, failures=[RUIN.message]))
)


@pytest.mark.parametrize("role", ["train", "prepare"], ids=["trained", "adopted"])
def test_a_ruined_run_fails_with_no_evaluation_until_the_gate_is_emptied(role):
    cluster = ModelCluster()
    if role == "train":
        cluster.train()
    status = end(cluster, role, RUINED)
    assert (status.phase, status.reason, RUIN.message in status.message) == ("Failed", "GateFailed", True)
    assert result_of(cluster.observe().job) is None
    cluster.edit(backoffLimit=9)
    assert cluster.settle().reason == "GateFailed"
    cluster.edit(evaluation={"gate": []})
    assert cluster.settle().phase != "Failed"
    assert job_file_of(cluster)["spec"]["evaluation"] == {"gate": []}
    assert end(cluster, "prepare", SUCCEEDED).phase == "Succeeded"


def test_many_scores_of_three_exports_fit_a_termination_message_with_the_first_of_each():
    scores = [Score(metric=f"json/fields/field{index}", tuned=1 / 3, low=0.1, high=0.6, rows=99) for index in range(40)]
    exports = [
        ExportResult(format="gguf", quantization=each, passed=True, uri="u" * 900, bytes=2**33, scores=scores)
        for each in ("q4_k_m", "q8_0", "f16")
    ]
    result = Result(steps=1, train_loss=1, scores=scores, exports=exports, image="i" * 330)
    message = termination_message(Outcome(kind="Succeeded", result=result).to_json())
    assert len(message.encode()) <= MAX_OUTCOME_BYTES
    fitted = Outcome.model_validate_json(message).result
    assert {each.scores[0].metric for each in (fitted, *fitted.exports)} == {"json/fields/field0"}


def test_a_teachers_key_goes_to_no_pod_with_a_device():
    teacher = {"uri": "https://llm.example.com/v1", "model": "big", "secret": {"name": "llm"}}
    cluster = ModelCluster(dataset={"teacher": teacher})
    cluster.train()
    assert ["FINETUNE_SECRET_TEACHER" in str(each) for each in cluster.templates.values()] == [True, False]
