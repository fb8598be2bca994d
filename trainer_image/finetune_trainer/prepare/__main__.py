from finetune_api.reports import Outcome
from finetune_trainer.reporting.child import run_as_child
from finetune_trainer.reporting.exchange import Exchange


def _work(exchange: Exchange) -> Outcome:
    from finetune_trainer.prepare.folder import prepare_folder

    return prepare_folder(exchange)


if __name__ == "__main__":
    run_as_child("prepare", _work)
