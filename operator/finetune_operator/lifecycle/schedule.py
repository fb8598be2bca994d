"""When a scheduled job checks its inputs.

As with a CronJob that forbids overlap, any times that pass during a run, a suspension or an outage are made up once.
"""

from contextlib import suppress

from finetune_api.reasons import JobError, Reason
from finetune_api.status.job import FINAL_PHASES, InputCheck
from finetune_api.times import timestamp
from finetune_operator.cron import next_time
from finetune_operator.lifecycle.draft import Draft, JobStage
from finetune_operator.lifecycle.inputs import result_of
from finetune_operator.lifecycle.runs import begin_run


def check_if_due(draft: Draft) -> None:
    ledger, spec = draft.ledger, draft.spec
    if not spec.schedule:
        ledger.workload = None if ledger.check else ledger.workload
        ledger.scheduled_until = ledger.check = None
        return
    ledger.scheduled_until = ledger.scheduled_until or draft.now
    if draft.stage is not JobStage.FINISHED:
        return
    due_at = next_time(spec, ledger.scheduled_until)
    if draft.now < due_at or spec.suspend or draft.status.phase not in FINAL_PHASES:  # so that each ending is seen
        return
    ledger.scheduled_until = draft.now
    if renewed := _renewed_job(draft):
        begin_run(draft, check=InputCheck())
        draft.interrupt(Reason.SCHEDULED, f"{renewed} has a new result, so the job goes on with that.")
        return
    # After a check that failed, the run's own ending is still in that check.
    ledger.check = ledger.check or InputCheck(earlier=ledger.conclusion)
    ledger.check.due_at, ledger.conclusion = due_at, None
    ledger.publish_failures = ledger.disruptions_without_progress = ledger.prepare_ooms = 0


def show_next_time(draft: Draft) -> None:
    draft.status.next_run_time = None
    with suppress(JobError):  # which the phase tells
        if draft.spec.schedule and (since := draft.ledger.scheduled_until):
            draft.status.next_run_time = timestamp(next_time(draft.spec, since))


def _renewed_job(draft: Draft) -> str | None:
    """A job:// URI that would now stand for another result than in the current run."""
    others = draft.seen.surroundings.jobs
    fresh = {uri: result_of(others.get(uri.removeprefix("job://"))) for uri in draft.ledger.results}
    return next((uri for uri, result in fresh.items() if result not in (None, draft.ledger.results[uri])), None)
