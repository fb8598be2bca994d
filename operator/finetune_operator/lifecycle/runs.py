"""Beginning a run, and telling which of a job's earlier runs are still in use."""

from finetune_api import identity
from finetune_api.spec.uris import join_uri
from finetune_api.status.job import InputCheck, JobStatus, Ledger, Run
from finetune_api.times import timestamp
from finetune_operator.lifecycle.draft import Draft


def begin_run(draft: Draft, *, suffix: str = "", check: InputCheck | None = None) -> None:
    """Starts the status anew, but for what outlives a run. With a `check`, the folder's name has yet to be found."""
    job, spec, old = draft.job, draft.spec, draft.status
    ledger = Ledger(
        what=identity.what_hash(job.namespace, spec),
        how=identity.how_hash(job.own_spec or spec),
        changed_defaults=identity.written_defaults(spec),
        run_number=draft.ledger.run_number + 1,
        scheduled_until=draft.ledger.scheduled_until,
        check=check,
    )
    draft.status = JobStatus(
        conditions=old.conditions,
        published=old.published,
        followers=old.followers,
        start_time=timestamp(draft.now),
        ledger=ledger,
    )
    name = run_name(draft, suffix)
    image = draft.settings.image_for(spec, "train")
    draft.status.run = Run(name=name, uri=join_uri(spec.output.uri, name), image=image, tuning=spec.tuning)


def run_name(draft: Draft, suffix: str) -> str:
    return identity.run_name(draft.job.namespace, draft.job.name, draft.spec) + suffix


def needed_runs(draft: Draft) -> list[str] | None:
    """The runs that output.keepRuns must spare for the cluster's sake, or None if the other jobs were not read.

    The published run is among them, since a job:// URI or a new follower may take it at any moment.
    """
    uris, status = draft.seen.surroundings.uris_of_other_jobs, draft.status
    if uris is None:
        return None
    prefix = join_uri(draft.spec.output.uri, "")
    names = {uri.removeprefix(prefix).partition("/")[0] for uri in uris if uri.startswith(prefix)}
    names |= {each.run for each in [*draft.seen.followers, status.published] if each and each.run}
    return sorted(names | {run for each in status.followers or [] for run in [each.run, *each.earlier_runs] if run})
