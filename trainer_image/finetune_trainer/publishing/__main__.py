from finetune_api.status.reports import Outcome
from finetune_trainer.process.child import run_as_child
from finetune_trainer.runtime.channel import AgentChannel


def _work(channel: AgentChannel) -> Outcome:
    from finetune_trainer.publishing.publication import Publication

    return Publication(channel).complete()


if __name__ == "__main__":
    run_as_child("publish", _work)
