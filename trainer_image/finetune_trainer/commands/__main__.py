"""The trainer's side of `finetune runs`, `promote` and `chat`, on the user's machine or in a short-lived pod."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from finetune_api.protocol import job_file
from finetune_api.protocol.job_file import JobFile
from finetune_api.protocol.run_commands import Reply, Request, lines_of
from finetune_api.reasons import JobError
from finetune_trainer.agent.pod_environment import trust_the_ca_bundle
from finetune_trainer.commands.runs import finished_run, list_runs, promote
from finetune_trainer.run.folder import Output
from finetune_trainer.run.own_folder import resolve_run_name
from finetune_trainer.runtime.redaction import blanked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("request", type=Request.model_validate_json)
    parser.add_argument("--config", type=Path, default=job_file.CONFIG_DIR)
    parser.add_argument("--state", type=Path, default=job_file.STATE_DIR)
    options = parser.parse_args()
    trust_the_ca_bundle(options.config, options.state)
    job = JobFile.model_validate_json((options.config / job_file.JOB_FILE).read_bytes())
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # libraries print too

    def send(reply: Reply) -> None:
        print(*lines_of(reply), sep="\n", file=replies, flush=True)

    try:
        _serve(job, options.request, send)
    except JobError as error:
        send(Reply(error=blanked(error.message)))
    except OSError as error:
        send(Reply(error=blanked(f"{job.spec.output.uri} cannot be used: {error}.")))


def _serve(job: JobFile, request: Request, send: Callable[[Reply], None]) -> None:
    output, name = Output(job, job.spec.output.uri), job.run_name
    if request.changed_defaults:
        name = resolve_run_name(output, name, request.changed_defaults)
    if request.command == "promote" and request.alias:
        send(promote(output, name, request.alias, force=request.force))
    elif request.command == "chat":
        folder, record = finished_run(output, name)
        os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "USE_HUB_KERNELS": "0"}
        from finetune_trainer.commands.chat import converse

        converse(folder, record, job.spec, request, sys.stdin, send)
    else:
        send(Reply(runs=list_runs(output)))


if __name__ == "__main__":
    main()
