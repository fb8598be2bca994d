"""A scheduled job's nights, on the model of a cluster."""

import json
import random

import pytest

from finetune_api.identity import digest
from finetune_api.times import parse_timestamp
from tests.operator.model_cluster import failure
from tests.operator.nightly_cluster import BAD, NightlyCluster

DAY = 86400
WHOLE_RUN = ["check", "prepare", "train", "publish"]
PUBLISHING = {"output": {"alias": "latest"}}


@pytest.fixture
def cluster():
    cluster = NightlyCluster(**PUBLISHING)
    cluster.run()
    return cluster


def test_the_first_run_begins_at_once_in_the_folder_that_the_check_names():
    cluster = NightlyCluster(**PUBLISHING)
    assert cluster.settle().reason == "CheckingInputs"
    assert cluster.job_file()["takesNewestRun"]
    status = cluster.run()
    assert (cluster.roles, status.reason) == (WHOLE_RUN, "Completed")
    assert status.run.name.endswith(f"-{digest('first rows')}")
    assert status.published.uri == status.result.uri == f"{status.run.uri}/model"
    assert status.next_run_time == "1970-01-13T02:00:00Z"
    assert cluster.reconcile().recheck_seconds == parse_timestamp(status.next_run_time) - cluster.now
    assert "Pending" not in [each.reason for each in cluster.events]


def test_a_night_with_the_same_inputs_takes_no_device_and_leaves_the_run_as_it_was(cluster):
    before = cluster.status
    cluster.edit(compute={"nodes": 2})  # which a finished run ignores
    assert cluster.night() == ["check"]
    assert not cluster.job_file()["takesNewestRun"]
    after = cluster.status
    assert (after.run, after.result, after.published) == (before.run, before.result, before.published)
    assert (after.phase, after.message) == (before.phase, before.message)
    assert parse_timestamp(after.next_run_time) == parse_timestamp(before.next_run_time) + DAY
    assert "InputsUnchanged" in [each.reason for each in cluster.events]


def test_a_failed_gate_keeps_the_published_run_and_is_not_trained_again(cluster):
    first = cluster.status.published
    assert cluster.night("bad rows", publish=BAD) == WHOLE_RUN
    assert cluster.night() == ["check"]
    assert (cluster.status.reason, cluster.status.published) == ("GateFailed", first)
    assert cluster.night("better rows") == WHOLE_RUN
    assert cluster.status.published.run == cluster.status.run.name != first.run


@pytest.mark.parametrize(("reason", "next_night"), [("Crashed", WHOLE_RUN), ("Diverged", ["check"])])
def test_a_failure_is_tried_again_unless_the_same_inputs_would_repeat_it(cluster, reason, next_night):
    cluster.night("more rows", train=failure(reason))
    assert cluster.status.reason == reason
    name = cluster.status.run.name
    assert cluster.night() == next_night
    assert cluster.status.run.name == name


def test_a_run_whose_folder_is_gone_is_trained_again(cluster):
    cluster.finished.clear()
    assert cluster.night() == WHOLE_RUN


@pytest.mark.parametrize(("reason", "pods"), [("DatasetNotFound", 1), ("StoreUnavailable", 4)])
def test_a_check_that_fails_shows_and_the_next_gives_the_run_its_ending_back(cluster, reason, pods):
    before = cluster.status
    assert cluster.night(check=failure(reason)) == ["check"] * pods
    assert (cluster.status.phase, cluster.status.reason, cluster.status.published) == (
        "Failed",
        reason,
        before.published,
    )
    assert cluster.night() == ["check"]
    assert (cluster.status.reason, cluster.status.run) == ("Completed", before.run)


def test_an_edit_checks_again_at_once_after_a_check_that_failed(cluster):
    cluster.night(check=failure("AccessDenied"))
    cluster.edit(secrets={"huggingFace": {"name": "token"}})
    cluster.roles.clear()
    assert (cluster.run().reason, cluster.roles) == ("Completed", ["check"])


def test_an_edit_during_a_check_is_applied_and_the_time_is_not_lost(cluster):
    cluster.now, cluster.roles = parse_timestamp(cluster.status.next_run_time), []
    assert cluster.settle().reason == "CheckingInputs"
    cluster.edit(output={"alias": "other"})
    assert (cluster.run().reason, cluster.roles) == ("Completed", ["publish", "check"])


def test_times_that_pass_during_a_run_or_a_suspension_are_made_up_once(cluster):
    cluster.edit(suspend=True)
    cluster.now, cluster.roles, cluster.rows = cluster.now + 200 * DAY, [], "more rows"
    assert (cluster.run().phase, cluster.roles, cluster.reconcile().recheck_seconds) == ("Succeeded", [], None)
    cluster.edit(suspend=False)
    cluster.settle()
    cluster.now += 3 * DAY
    cluster.run()
    assert cluster.roles == [*WHOLE_RUN, "check"]
    assert 0 < parse_timestamp(cluster.status.next_run_time) - cluster.now <= DAY


def test_a_schedule_can_be_added_and_removed_without_training():
    cluster = NightlyCluster(schedule=None)
    name = cluster.run().run.name
    cluster.edit(schedule="@daily", timeZone="Asia/Tokyo")
    assert cluster.run().next_run_time == "1970-01-12T15:00:00Z"
    cluster.edit(schedule=None, timeZone=None)
    assert (cluster.run().next_run_time, cluster.status.run.name, cluster.roles) == (None, name, ["prepare", "train"])


def test_a_schedule_that_is_removed_during_the_first_check_gives_a_plain_run():
    cluster = NightlyCluster()
    cluster.settle()
    cluster.edit(schedule=None)
    assert (cluster.run().reason, cluster.roles) == ("Completed", ["prepare", "train"])


def test_a_wrong_schedule_fails_even_a_finished_job_until_it_is_mended(cluster):
    cluster.edit(schedule="0 25 * * *")
    assert (cluster.run().reason, cluster.status.next_run_time) == ("InvalidSpec", None)
    cluster.edit(schedule="0 23 * * *")
    assert cluster.run().reason == "Completed"
    assert cluster.roles.count("train") == 1


def test_another_job_takes_the_newest_published_run_and_follows_it_by_its_own_schedule(cluster):
    first = cluster.status.published.uri
    cluster.night("bad rows", publish=BAD)
    later = NightlyCluster(model={"uri": "job://sft"})
    later.jobs["sft"] = cluster.observe().job
    assert later.run().ledger.results == {"job://sft": first}
    assert later.night() == ["check"]

    cluster.night("better rows")
    later.jobs["sft"] = cluster.observe().job
    assert later.night("the same rows on another model") == ["check", "prepare", "train"]
    assert later.status.ledger.results == {"job://sft": cluster.status.result.uri}


def test_a_thousand_nights_leave_the_status_and_the_objects_bounded():
    cluster, choose, sizes = NightlyCluster(output={"alias": "latest", "keepRuns": 3}), random.Random(0), []
    cluster.add_follower("stuck")
    cluster.run()
    kinds = [{}, {"publish": BAD}, {"train": failure("Diverged")}, {"check": failure("DatasetNotFound")}]
    for night in range(1000):
        cluster.night(choose.choice([None, None, f"rows {night}"]), **choose.choice(kinds))
        assert not (cluster.children or cluster.pods)
        sizes.append(len(json.dumps([cluster.status.to_json(), cluster.job_file().get("neededRuns")])))
        del cluster.bodies[:-2], cluster.events[:]
    assert max(sizes[500:]) <= max(sizes[:500]) + 16 < 6000  # a counter's digits
