"""Which decisions may be made on a cache, which lags, and lacks what is read on demand."""

from finetune_api.status.job import PHASES_OF_REST, JobStatus, Phase
from finetune_operator.lifecycle.decision import AnnounceStart, CreateWorkload, Decision, Nudge, SetStallSeconds

_HARMLESS = (Nudge, SetStallSeconds, AnnounceStart)


def is_routine(before: JobStatus, decision: Decision) -> bool:
    """Any other is made again on objects read live. Writing the status fails if the job itself was stale."""
    after = decision.status
    if before.ledger is None:  # a new job has no objects that the cache could lack
        is_start = all(isinstance(action, CreateWorkload) for action in decision.actions)
        return is_start and after.phase not in (Phase.FAILED, Phase.PENDING)
    return all(isinstance(action, _HARMLESS) for action in decision.actions) and _course(before) == _course(after)


def _course(status: JobStatus) -> object:
    ledger = status.ledger
    assert ledger
    is_at_rest = status.phase in PHASES_OF_REST
    obstacle = status.message if status.phase == Phase.PENDING else None
    names = [each and each.name for each in (ledger.workload, ledger.standby)]
    return ledger.run_number, ledger.how, names, ledger.verdict, is_at_rest, obstacle
