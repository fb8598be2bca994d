"""Finds out whether the run folder is why the ranks failed. Each library words that in its own way, or not at all."""

from contextlib import suppress

from finetune_api.reasons import JobError, Reason
from finetune_api.status.reports import Failure
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.prepared_files import check_prepared

_MAY_BE_THE_FOLDER = (Reason.CRASHED, Reason.OUTPUT_NOT_WRITABLE)
_OF_THE_FOLDER = (Reason.RUN_FOLDER_DAMAGED, Reason.OUTPUT_NOT_WRITABLE, Reason.STORE_UNAVAILABLE)


def with_its_true_cause(failure: Failure, folder: RunFolder) -> Failure:
    if folder.is_shared and failure.reason in _MAY_BE_THE_FOLDER:
        try:
            with suppress(OSError):
                check_prepared(folder, folder.prepared_record())
                folder.probe()
        except JobError as error:
            if error.reason in _OF_THE_FOLDER:
                return failure.model_copy(update={"reason": error.reason, "message": error.message})
    return failure
