"""Whether a run has been at its alias before, and whether its job has now gone back to it."""

from finetune_trainer.run.aliases import Alias
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import Delivered, Published, RunRecord

PUBLISHED = "state/published.json"


def was_published(folder: RunFolder) -> bool:
    """Whether it has been published under output.alias. The first release noted nothing, so its runs have."""
    job, record = folder.job, folder.read("run.json", RunRecord)
    if not (name := job.spec.output.alias):
        return False
    if name in _published(folder).publishers or (record and record.prepared_files is None):
        return True
    last = Alias(folder.output, name).last_move()
    return last is not None and last.previous == job.run_name


def is_reverting(folder: RunFolder) -> bool:
    """Whether the job was edited back to this earlier run of its own, and its alias has yet to follow."""
    job, result = folder.job, folder.result()
    if not (job.follows_an_edit and job.spec.output.alias and result):
        return False
    published_by = _published(folder).publishers.get(job.spec.output.alias)
    trained_for = (folder.read("state/delivered.json", Delivered) or Delivered()).owner
    if job.holder.owner in (published_by, trained_for):
        return False
    if (
        job.spec.run_name
        and trained_for
        and _job_of(job.holder.owner) not in map(_job_of, (published_by or "", trained_for))
    ):
        return False  # any job may name that folder
    # One that has never been published must still pass its gate.
    return was_published(folder) or not (job.spec.evaluation and job.spec.evaluation.compares_with_alias)


def _published(folder: RunFolder) -> Published:
    return folder.read(PUBLISHED, Published) or Published()


def _job_of(owner: str) -> str:
    return owner.partition(".")[0]
