"""Runs llama.cpp's and ORAS's programs, where a long silence counts as a stall."""

import os
import subprocess
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from finetune_api.reasons import JobError, Reason, gist
from finetune_trainer.export.programs import are_installed, programs_folder

_LAST_LINES = 20


class ProgramError(Exception):
    """A program has failed. The message is the line in which it says why."""


def program(name: str, field: str) -> Path:
    if not are_installed():
        raise JobError(
            Reason.INVALID_SPEC,
            f"{field} needs {name}, which is not installed. Run `finetune install-programs`. On a cluster, build the "
            "job's image on the cpu trainer image, or name that one in cpuPodTemplate.",
        )
    return programs_folder() / "bin" / name


def run_program(
    command: Sequence[str | Path], beat: Callable[[], None], variables: Mapping[str, str] | None = None
) -> None:
    lines: deque[str] = deque(maxlen=_LAST_LINES)
    with subprocess.Popen(
        command,
        env={**os.environ, **(variables or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            beat()
    if process.returncode:
        raise ProgramError(cause_in(list(lines), process.returncode))


def cause_in(lines: list[str], code: int) -> str:
    telling = [each for each in lines if "error" in each.lower()] or [each for each in lines if each.strip()]
    return gist(telling[-1], 400).rstrip(".") if telling and code > 0 else f"it ended with code {code}"
