"""A job's teacher for one prepare, and its answers to the held-out rows."""

from typing import TYPE_CHECKING

from finetune_api.protocol.job_file import JobFile
from finetune_trainer.run.answers import Answers
from finetune_trainer.run.comparison import Comparison
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import RunRecord
from finetune_trainer.runtime.channel import AgentChannel

if TYPE_CHECKING:
    from finetune_trainer.prepare.rows.teacher import Teacher


def teacher_of(job: JobFile, channel: AgentChannel, *, asks: bool = True) -> "Teacher | None":
    if not job.spec.dataset.teacher:
        return None
    from finetune_trainer.prepare.rows.teacher import Teacher  # its HTTP client is slow to load

    return Teacher(job, channel, asks=asks)


def have_the_teacher_answer(folder: RunFolder, record: RunRecord, channel: AgentChannel) -> None:
    """Stores its answers as another model's are, so that it is scored with them."""
    comparison = Comparison(folder, record)
    if not (folder.job.spec.dataset.teacher and comparison.teacher) or comparison.is_complete(comparison.teacher):
        return
    (store,), teacher = comparison.stores_of(comparison.teacher), teacher_of(folder.job, channel)
    assert teacher
    answers = teacher.answers_to(store.questions)
    missing = [each.rank for each in store.questions if each.rank not in answers]
    store.write(comparison.teacher, Answers(answers=answers, not_answered=missing))
