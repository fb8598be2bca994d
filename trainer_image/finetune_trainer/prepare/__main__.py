from finetune_api.status.reports import Outcome
from finetune_trainer.process.child import run_as_child
from finetune_trainer.runtime.channel import AgentChannel


def _work(channel: AgentChannel) -> Outcome:
    from finetune_trainer.prepare.folder import prepare_folder

    return prepare_folder(channel)


if __name__ == "__main__":
    run_as_child("prepare", _work)
