"""Answers one request of the `finetune` command, on the user's machine or in a short-lived pod."""

import argparse
import os
from contextlib import suppress
from pathlib import Path
from typing import assert_never

from finetune_api.base import Document, Json
from finetune_api.protocol import job_file, requests
from finetune_api.protocol.replies import Preview, Refusal, RunList, Send, encode
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.status.reports import Outcome
from finetune_trainer.agent.pod_environment import trust_the_ca_bundle
from finetune_trainer.commands.logs import send_logs
from finetune_trainer.commands.runs import finished_run, list_runs, promote
from finetune_trainer.patches.lazy_imports import choose_libraries, import_bitsandbytes, importing
from finetune_trainer.run.folder import Output, StoredRun
from finetune_trainer.run.own_folder import resolve_run_name, runs_of_a_schedule
from finetune_trainer.run.records import RunRecord, as_it_was_trained
from finetune_trainer.runtime.channel import log_to_stdout
from finetune_trainer.runtime.redaction import blanked

_FOR_A_MODEL = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "USE_HUB_KERNELS": "0"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=job_file.CONFIG_DIR)
    parser.add_argument("--state", type=Path, default=job_file.STATE_DIR)
    options = parser.parse_args()
    request = requests.parse_request((options.config / requests.REQUEST_FILE).read_bytes())
    stream = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # libraries print too

    def send(reply: Document) -> None:
        with suppress(BrokenPipeError):  # the command was killed, and the agent has stopped the work
            print(*encode(reply), sep="\n", file=stream, flush=True)

    if isinstance(request, requests.JobRequest):
        _run_step(request, options.config, options.state, send)
        return
    trust_the_ca_bundle(options.config, options.state)
    place = requests.Place.model_validate_json((options.config / requests.PLACE_FILE).read_bytes())
    try:
        _answer(request, place, send)
    except JobError as error:
        send(Refusal(message=blanked(error.message)))
    except OSError as error:
        send(Refusal(message=blanked(f"{place.output} cannot be used: {error}.")))


def _run_step(request: requests.JobRequest, config: Path, state: Path, send: Send) -> None:
    """A step of a job for `finetune run`, `plan` or `data`. The agent supervises it, as it would in a pod."""
    from finetune_trainer.agent.roles import ROLES, Pod  # the agent's libraries would slow the other requests
    from finetune_trainer.agent.running import run_role

    def work(pod: Pod) -> Outcome:
        if not isinstance(request, requests.PreviewRows):
            return ROLES[request.step](pod) if request.step in ROLES else pod.run_prepare(request.step)
        file = state / "preview.json"
        outcome = pod.run_prepare("preview", str(request.rows), str(file))
        if outcome.kind == "Prepared":
            send(Preview.model_validate_json(file.read_bytes()))
        return outcome

    log_to_stdout()
    run_role(work, config, state, port=0, report=lambda outcome: send(Outcome.model_validate(outcome)))


def _answer(request: requests.AnyPlaceRequest, place: requests.Place, send: Send) -> None:
    output = Output(place, place.output)

    def run_name() -> str:
        if place.changed_defaults and place.is_scheduled:
            return next(iter(runs_of_a_schedule(output, place.run, place.changed_defaults)), place.run)
        return resolve_run_name(output, place.run, place.changed_defaults) if place.changed_defaults else place.run

    match request:
        case requests.ListRuns():
            send(RunList(runs=list_runs(output)))
        case requests.Promote():
            send(promote(output, run_name(), request.alias, force=request.force))
        case requests.ReadLogs():
            send_logs(Output(place, place.output, patience_seconds=0).run(run_name()), request, send)
        case requests.Chat():
            run, record = finished_run(output, run_name())  # before torch, so that a typo shows at once
            os.environ |= _FOR_A_MODEL
            with importing():
                _choose_libraries(record, request.spec)
                from finetune_trainer.commands.chat import converse

            converse(run, record, request, send)
        case requests.AnswerRows():
            _answer_rows(request, place, finished_run(output, run_name()) if place.run else None, send)
        case _:
            assert_never(request)


def _choose_libraries(record: RunRecord, given: Json | None) -> None:
    spec = as_it_was_trained(JobSpec.model_validate(given) if given else None, record)
    choose_libraries(spec, stored_quantized=bool(record.facts.stored_as))


def _answer_rows(
    request: requests.AnswerRows, place: requests.Place, run: tuple[StoredRun, RunRecord] | None, send: Send
) -> None:
    os.environ |= _FOR_A_MODEL
    from finetune_trainer.commands.answering.session import Session

    try:
        session = Session(request, place, run, send)  # before torch, so that a typo shows at once
        with importing():
            if run and request.command == "predict":
                _choose_libraries(run[1], request.spec)
            elif run:  # a scorer's own code may need any library
                import_bitsandbytes()
            from finetune_trainer.commands.answering.evaluate import evaluate
            from finetune_trainer.commands.answering.predict import predict
            from finetune_trainer.commands.local_model import find_the_base

        if run:
            find_the_base(*run)
        (evaluate if request.command == "evaluate" else predict)(session)
    except JobError as error:
        is_unread = error.reason == Reason.INVALID_DATASET and not run and "dataset." in error.message.partition(" ")[2]
        hint = " --like RUN reads the rows as that run read its own." * is_unread
        lacks_columns = any(words in error.message for words in ("which the row lacks", "which are none of"))
        if lacks_columns and request.command == "evaluate":
            hint += " For rows that have no answers, use `finetune predict`."
        raise JobError(error.reason, error.message.removeprefix("dataset.uri: ") + hint) from error


if __name__ == "__main__":
    main()
