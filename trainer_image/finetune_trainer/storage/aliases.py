"""Reading output.alias."""

from contextlib import suppress

from pydantic import ValidationError

from finetune_api.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.uris import join_uri, parse_uri
from finetune_trainer.storage.locations import local_path, open_store
from finetune_trainer.storage.records import AliasPointer


def alias_target(job: JobFile, alias: str) -> str | None:
    """The name of the run that it leads to."""
    output = job.spec.output.uri
    if parse_uri(output).is_mounted:
        link = local_path(job, output) / alias
        return link.readlink().name if link.is_symlink() else None
    store = open_store(job, "output.uri", output)
    with suppress(ValidationError):
        return AliasPointer.model_validate_json(store.read(alias) or b"").run if store.info(alias) else None
    return None


def check_alias(job: JobFile, alias: str) -> None:
    store = open_store(job, "output.uri", job.spec.output.uri)
    if alias_target(job, alias) is None and (store.info(alias) or store.entries(alias)):
        where = join_uri(job.spec.output.uri, alias)
        raise JobError(Reason.OUTPUT_CONFLICT, f"output.alias: {where} exists, and is no alias. Choose another name.")
