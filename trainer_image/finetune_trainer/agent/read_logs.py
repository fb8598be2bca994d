"""Prints a run folder's logs, for `finetune logs` once the job's pods are gone. It writes nothing there."""

import argparse
import os
import re
from collections.abc import Iterator
from pathlib import Path

from finetune_api.protocol import job_file
from finetune_api.protocol.job_file import JobFile
from finetune_api.protocol.stored_logs import LogChoice, LogLine, LogsEnd
from finetune_api.reasons import JobError
from finetune_trainer.agent.pod_environment import trust_the_ca_bundle
from finetune_trainer.agent.redaction import Redactor
from finetune_trainer.run.folder import RunFolder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("choice", type=LogChoice.model_validate_json)
    parser.add_argument("--config", type=Path, default=job_file.CONFIG_DIR)
    parser.add_argument("--state", type=Path, default=job_file.STATE_DIR)
    options = parser.parse_args()
    trust_the_ca_bundle(options.config, options.state)
    job = JobFile.model_validate_json((options.config / job_file.JOB_FILE).read_bytes())
    redactor, end = Redactor(os.environ), LogsEnd(lines=0)
    try:
        for line in lines_in(RunFolder(job, patience_seconds=0), options.choice):
            print(line.model_dump_json())
            end.lines += 1
    except JobError as error:
        end.error = redactor.text(error.message)
    except OSError as error:
        end.error = redactor.text(f"output.uri: {job.spec.output.uri} cannot be read: {error}.")
    print(end.model_dump_json())


def lines_in(folder: RunFolder, choice: LogChoice) -> Iterator[LogLine]:
    for name in _chosen(list(folder.store.files("logs")), choice):
        text = (folder.store.read(f"logs/{name}") or b"").decode(errors="replace")
        lines = [line for line in re.split(r"[\r\n]+", text) if line]
        source = re.sub(r"^(\w+)/\1$", r"\1", name.removesuffix(".log").removesuffix(".txt"))
        for line in lines if choice.tail is None else lines[max(0, len(lines) - choice.tail) :]:
            yield LogLine(source=source, text=line)


def _chosen(names: list[str], choice: LogChoice) -> list[str]:
    if choice.attempt is not None:
        names = [name for name in names if name.startswith(f"attempt-{choice.attempt}/")]
    if choice.rank is not None:
        names = [name for name in names if f"/rank-{choice.rank}." in name]
    # In a released run's folder, torchrun only repeats the ranks' errors at length, unless no rank got to speak.
    with_ranks = {name.partition("/")[0] for name in names if "/rank-" in name}
    names = [name for name in names if "/torchrun" not in name or name.partition("/")[0] not in with_ranks]
    return sorted(names, key=_in_order_of_time)


def _in_order_of_time(name: str) -> tuple[int, str]:
    stage = {"prepare": 0, "publish": 2}.get(name.partition("/")[0], 1)
    return stage, re.sub(r"[0-9]+", lambda number: number[0].zfill(12), name)


if __name__ == "__main__":
    main()
