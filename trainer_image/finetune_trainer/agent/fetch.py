"""Downloads the model and the rows once for a pod's ranks. A process of its own, so that it can be stopped."""

from finetune_api.status.reports import Outcome
from finetune_trainer.process.child import run_as_child
from finetune_trainer.runtime.channel import AgentChannel


def _fetch(channel: AgentChannel) -> Outcome:
    from finetune_trainer.inputs.model_files import fetch_model
    from finetune_trainer.inputs.teacher_model import fetch_teacher
    from finetune_trainer.run.folder import RunFolder

    job = channel.job()
    folder = RunFolder(job)
    record = folder.prepared_record()
    fetch_model(job, "model.uri", record.model)
    if not folder.store.info("result.json"):  # an evaluation fetches it only if it has yet to answer
        fetch_teacher(job, record)
    folder.fetch("prepared")
    return Outcome(kind="Prepared")


if __name__ == "__main__":
    run_as_child("fetch", _fetch)
