from finetune_api.reports import Outcome
from finetune_trainer.reporting.child import run_as_child
from finetune_trainer.reporting.exchange import Exchange


def _work(exchange: Exchange) -> Outcome:
    from finetune_trainer.publishing.publication import Publication

    return Publication(exchange).complete()


if __name__ == "__main__":
    run_as_child("publish", _work)
