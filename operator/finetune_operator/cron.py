"""The times of spec.schedule, which is written as a CronJob's."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from finetune_api.reasons import JobError, Reason, did_you_mean
from finetune_api.spec import JobSpec

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_CURE = 'Write the minute, hour, day of the month, month and day of the week, such as "0 2 * * *", or @daily.'


def next_time(spec: JobSpec, after: int) -> int:
    """The schedule's first Unix time after that one. Raises JobError if it or its time zone is wrong."""
    assert spec.schedule
    try:
        times = CronSim(_expression(spec.schedule), datetime.fromtimestamp(after, _zone(spec)))
        # In the second of two hours with the same clock times, it may begin with one of the first.
        return next(seconds for each in times if (seconds := int(each.timestamp())) > after)
    except (CronSimError, StopIteration) as error:
        problem = str(error).lower() or "it never comes"
        raise JobError(Reason.INVALID_SPEC, f'schedule: "{spec.schedule}" is wrong: {problem}. {_CURE}') from error


def _expression(schedule: str) -> str:
    if "TZ=" in schedule:
        raise JobError(Reason.INVALID_SPEC, f'schedule: "{schedule}" names a time zone. Put that in timeZone.')
    fields = _MACROS.get(schedule.strip(), schedule).replace("?", "*").split()
    if len(fields) != 5:
        raise CronSimError(f"it has {len(fields)} field{'s' * (len(fields) != 1)}, and not 5")
    # To CronJob a day with a step is a restricted one, and either of two restricted days is enough.
    for index, days in ((2, "1-31"), (4, "0-6")):
        fields[index] = re.sub(r"^\*(?=/(?!1$))", days, fields[index])
    return " ".join(fields)


def _zone(spec: JobSpec) -> ZoneInfo:
    name = spec.time_zone or "UTC"
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        places = [each for each in available_timezones() if "/" in each]  # since EST is no likely fix for CEST
        cure = did_you_mean(name, places) or " Name one such as Europe/Berlin."
        raise JobError(Reason.INVALID_SPEC, f"timeZone: {name} is not in the tz database.{cure}") from error
