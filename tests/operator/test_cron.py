"""The times of a schedule, beside what a CronJob does."""

import pytest

from finetune_api.reasons import JobError
from finetune_api.spec import JobSpec
from finetune_api.times import parse_timestamp, timestamp
from finetune_operator.cron import next_time
from tests.support.specs import manifest


def times(schedule, after, count=1, zone=None):
    spec = JobSpec.model_validate(manifest(schedule=schedule, timeZone=zone)["spec"])
    found = [parse_timestamp(f"{after}:00Z")]
    for _ in range(count):
        found.append(next_time(spec, found[-1]))
    return [timestamp(each)[:-4] for each in found[1:]]


@pytest.mark.parametrize(
    ("schedule", "wanted"),
    [
        ("0 2 * * *", ["2027-01-05T02:00", "2027-01-06T02:00"]),
        ("@weekly", ["2027-01-10T00:00", "2027-01-17T00:00"]),
        (" 30  4 ? * mon-Tue", ["2027-01-04T04:30", "2027-01-05T04:30"]),
        ("0 0 6 * 5", ["2027-01-06T00:00", "2027-01-08T00:00"]),  # either day
        ("0 0 */10 * 5", ["2027-01-08T00:00", "2027-01-11T00:00"]),
        ("0 0 */1 * 5", ["2027-01-08T00:00", "2027-01-15T00:00"]),
        ("0 0 29 2 *", ["2028-02-29T00:00", "2032-02-29T00:00"]),
    ],
)
def test_the_times_after_two_on_a_monday(schedule, wanted):
    assert times(schedule, "2027-01-04T02:00", 2) == wanted


def test_a_night_is_neither_lost_nor_doubled_when_the_clocks_change():
    spring = ["2027-03-27T01:30", "2027-03-28T01:00", "2027-03-29T00:30"]
    assert times("30 2 * * *", "2027-03-27T00:00", 3, "Europe/Berlin") == spring
    assert times("30 2 * * *", "2027-10-31T00:00", 2, "Europe/Berlin") == ["2027-10-31T00:30", "2027-11-01T01:30"]


def test_no_time_lies_in_the_past_within_the_hour_that_comes_twice():
    assert times("30 2 * * *", "2027-10-31T01:10", zone="Europe/Berlin") == ["2027-11-01T01:30"]


@pytest.mark.parametrize(
    ("schedule", "zone", "message"),
    [
        ("0 0 2 * * *", None, 'schedule: "0 0 2 \\* \\* \\*" is wrong: it has 6 fields, and not 5. Write the minute'),
        ("nightly", None, "it has 1 field, and"),
        ("0 25 * * *", None, "bad hour"),
        ("0 0 30 2 *", None, "bad day-of-month"),
        ("CRON_TZ=UTC 0 2 * * *", None, "Put that in timeZone"),
        ("@daily", "europe/berlin", "timeZone: europe/berlin is not in the tz database. Did you mean Europe/Berlin"),
        ("@daily", "CEST", "Name one such as Europe/Berlin"),
        ("@daily", "Europe", "is not in the tz database"),
    ],
)
def test_a_wrong_schedule_is_named_with_its_cure(schedule, zone, message):
    with pytest.raises(JobError, match=message):
        times(schedule, "2027-01-04T02:00", zone=zone)
