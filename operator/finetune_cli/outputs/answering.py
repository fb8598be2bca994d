"""Has a run's model, or a served one, answer a file's rows on this machine, with a progress bar."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from finetune_api.base import Json
from finetune_api.protocol.job_file import spec_for_the_trainer
from finetune_api.protocol.replies import AnswerProgress, Evaluated, OutputLines
from finetune_api.protocol.requests import AnswerRows, ServedModel
from finetune_api.spec.uris import parse_uri
from finetune_cli.display.output import InputError
from finetune_cli.outputs.locations import Location, parse_location
from finetune_cli.outputs.requests import start_here
from finetune_cli.trainer import Claims, replies_of

BUILT_IN_SCORERS = ("exactMatch", "json", "number", "toolCalls")


def answer_rows(
    run: str, model: str | None, like: str | None, request: AnswerRows, claims: Claims
) -> Iterator[Json | Evaluated]:
    """Yields each line of output, and for `evaluate` at last the scores."""
    location, request = _located(run, model, like, request)
    console = Console(stderr=True)
    columns = "Answering", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(
        *columns, console=console, redirect_stdout=False, disable=not (console.is_terminal or console.is_jupyter)
    )
    with start_here(location, request, claims) as trainer, bar:
        task = bar.add_task("", total=None)
        for reply in replies_of(trainer, AnswerProgress, OutputLines, Evaluated):
            if isinstance(reply, AnswerProgress):
                bar.update(task, completed=reply.done, total=reply.total)
            elif isinstance(reply, Evaluated):
                yield reply
                return
            elif isinstance(reply, OutputLines):
                yield from reply.rows
                if request.command == "predict" and not reply.rows:
                    return


def _located(run: str, model: str | None, like: str | None, request: AnswerRows) -> tuple[Location, AnswerRows]:
    is_served = re.match("https?://", run) is not None
    if is_served and not model:
        raise InputError(f"{run} is a server. Say which of its models to ask, with --model NAME.")
    if not is_served and (model or like):
        option = "--model" if model else "--like"
        raise InputError(f"{option} is for a served model. Remove it, or name a URL such as http://localhost:8000/v1.")
    for scorer in (each for each in request.scorers if each not in BUILT_IN_SCORERS):
        raise InputError(
            f"--scorer is {scorer}. Name one of {', '.join(BUILT_IN_SCORERS)}; a manifest may have others."
        )
    named = like if is_served else run
    location = parse_location(named, is_a_run=True) if named is not None else Location(output=os.sep)
    if name := location.job_name:
        raise InputError(f"{request.command} runs here. Name the run folder, which is status.run.uri of {name}.")
    changes: Json = {"file": _data_uri(request.file)}
    changes["served"] = ServedModel(uri=run, name=model) if model else None
    changes["spec"] = spec_for_the_trainer(job.spec) if (job := location.manifest_job) else None
    return location, request.model_copy(update=changes)


def _data_uri(file: str) -> str:
    """A path is the command's, and not the manifest's, so it is made absolute."""
    with suppress(ValueError):
        uri = file if "://" in file else os.path.abspath(file)  # noqa: PTH100 (it may be a glob)
        if file and parse_uri(uri).scheme not in ("configmap", "job"):
            return uri
    raise InputError(
        f"{file or 'An empty name'} is no file of rows. Name a path, or a URI such as s3://bucket/rows.csv."
    )
