"""Downloads the model once for all of a pod's ranks. A process of its own, so that it can be stopped at once."""

from finetune_api.reports import Outcome
from finetune_trainer.reporting.child import run_as_child
from finetune_trainer.reporting.exchange import Exchange


def _fetch(exchange: Exchange) -> Outcome:
    from finetune_trainer.storage.models import fetch_model
    from finetune_trainer.storage.run_folder import RunFolder

    job = exchange.job()
    model = RunFolder(job).prepared_record().model
    print(f"Fetching {model.uri} ({model.download_bytes / 1e9:.2f} GB)")
    fetch_model(job, "model.uri", model)
    return Outcome(kind="Prepared")


if __name__ == "__main__":
    run_as_child("fetch", _fetch)
