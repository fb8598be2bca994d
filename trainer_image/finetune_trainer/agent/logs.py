"""Passes the children's output on: to the pod's log and to the run folder, with no secret in it."""

import re
import sys
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path

from finetune_api.harmless_text import one_line
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.redaction import SecretFilter

_TAIL_LINES = 40
_LONGEST_LINE = 2**20


class Logs:
    def __init__(self, channel: AgentChannel, secrets: SecretFilter) -> None:
        self._channel = channel
        self._secrets = secrets
        self._offsets: dict[str, int] = defaultdict(int)
        self._tails: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_TAIL_LINES))
        self._folder: Path | None = None
        self._suffix = ""

    def keep_in(self, folder: Path, node: int | None = None) -> None:
        """Until this is called nothing is written, since the run folder may be another run's."""
        self._folder = folder
        self._suffix = "" if node is None else f"-node-{node}"
        for process, offset in self._offsets.items():
            with self._channel.log(process).open("rb") as file:
                self.keep(self._file_name(process), file.read(offset).decode(errors="replace"))

    def keep(self, name: str, text: str) -> None:
        if self._folder and text:
            with suppress(OSError):  # a full disk is the ranks' to report
                self._folder.mkdir(parents=True, exist_ok=True)
                with (self._folder / name).open("a", encoding="utf-8") as file:
                    file.write(self._secrets.text(text))

    def pump(self, *, to_the_end: bool = False) -> None:
        for path in sorted(self._channel.folder.glob("*.log")):
            while self._pump(path.stem, to_the_end) and to_the_end:
                pass

    def keep_known_fault(self, process: str) -> None:
        """Ends the process's log with it, but does not pass it on: every rank may have found the same."""
        if message := self._channel.known_fault(process):
            with self._channel.log(process).open("a", encoding="utf-8") as log:
                print(message, file=log)
            self._pump(process, to_the_end=True, shown=False)

    def tail(self, process: str) -> str:
        return "\n".join(self._tails[process]).strip()

    def _pump(self, process: str, to_the_end: bool, shown: bool = True) -> bool:
        with self._channel.log(process).open("rb") as file:
            file.seek(self._offsets[process])
            data = file.read(_LONGEST_LINE)
        # Whole lines only, or a secret could be cut in two and pass unseen.
        whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if whole or (not to_the_end and len(data) < _LONGEST_LINE):
            data = data[:whole]
        if not data:
            return False
        self._offsets[process] += len(data)
        text = data.decode(errors="replace")
        self.keep(self._file_name(process), text)
        lines = [line for line in re.split(r"[\r\n]+", self._secrets.text(text)) if line]
        self._tails[process].extend(lines)
        if shown:
            with suppress(BrokenPipeError):
                sys.stdout.write("".join(f"[{process}] {one_line(line)}\n" for line in lines))
                sys.stdout.flush()
        return True

    def _file_name(self, process: str) -> str:
        return f"{process}.log" if process.startswith("rank-") else f"{process}{self._suffix}.log"
