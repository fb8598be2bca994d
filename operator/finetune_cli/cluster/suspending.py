"""Sets spec.suspend, but only where that changes something: any edit of a failed job would try it again."""

from contextlib import aclosing

from finetune_api import KIND
from finetune_api.status.job import Phase
from finetune_cli.cluster.session import Session, has_ended, is_in
from finetune_cli.display.output import InputError, print_note
from finetune_operator.job import Job


async def suspend_job(session: Session, *, wait: bool) -> str:
    job = session.job
    if not has_ended(job) and not _has_suspend_set(session):
        await _set_suspend(session, suspend=True)
        stopping = f"{job.name} is being suspended: it saves a checkpoint, and gives its devices back."
    elif has_ended(job) or is_in(job, Phase.SUSPENDED):
        return _describe_stopped(job)
    else:
        stopping = f"{job.name} is being suspended already."
    if not wait:
        return stopping
    print_note(stopping)
    async with aclosing(session.changes()) as changes:
        async for job in changes:
            if has_ended(job) or is_in(job, Phase.SUSPENDED):
                break
            if not isinstance(job.parsed_spec, str) and not job.spec.suspend:
                raise InputError(f"{job.name} was resumed meanwhile. If Git holds its manifest, set suspend there.")
    return _describe_stopped(job)


async def resume_job(session: Session) -> str:
    job = session.job
    if not _has_suspend_set(session):
        advice = " An edit of its spec tries it again." if job.status.phase == Phase.FAILED else ""
        return f"{job.name} is not suspended; it is {job.status.phase or Phase.PENDING}.{advice}"
    await _set_suspend(session, suspend=False)
    if is_in(job, Phase.SUCCEEDED):
        return f"{job.name} has Succeeded, so there is nothing to go on with."
    return f"{job.name} is resumed."


def _has_suspend_set(session: Session) -> bool:
    return bool(session.body["spec"].get("suspend"))


async def _set_suspend(session: Session, *, suspend: bool) -> None:
    await session.kube.patch(KIND, session.job.namespace, session.job.name, {"spec": {"suspend": suspend}})


def _describe_stopped(job: Job) -> str:
    if has_ended(job):
        return f"{job.name} has {job.status.phase} and holds no device, so there is nothing to suspend."
    latest = job.status.checkpoints and job.status.checkpoints.latest
    return f"{job.name} is suspended" + (f", with a checkpoint of step {latest.step}." if latest else ".")
