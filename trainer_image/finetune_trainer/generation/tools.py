"""Calls the functions of grpo.tools for a model. Whatever goes wrong in a call comes back to it as a message."""

import json
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import LifoQueue
from typing import Self

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason, gist
from finetune_api.spec.methods import Grpo
from finetune_trainer.generation import tool_process
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.code_files import kept_rewards
from finetune_trainer.run.questions import Question

_AT_ONCE = 4
_MOST_CALLS_IN_A_TURN = 16
_LONGEST_RESULT = 2**16  # characters


class _Worker:
    """A process with the tools loaded, which is started when it is needed."""

    def __init__(self, loading: Json) -> None:
        self._loading = loading
        self._process: subprocess.Popen[str] | None = None

    def start(self, *, wants_schemas: bool = False) -> Json:
        self.stop()
        command, pipe = [sys.executable, "-P", "-m", tool_process.__name__], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        reply = self._ask(self._loading | {"wants_schemas": wants_schemas}, tool_process.LOADING_SECONDS)
        if "value" not in reply:
            self.stop()
            message = (
                reply.get("refusal")
                or f"grpo.tools cannot be loaded. {reply['error']}. Make its import quick and safe."
            )
            raise JobError(Reason.INVALID_REWARD, gist(message, 800))
        return reply

    def call(self, call: Json, seconds: float) -> Json:
        if self._process is None:
            self.start()
        return self._ask(call, seconds)

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError):
                process.__exit__(None, None, None)  # which closes its pipes, and waits

    def _ask(self, request: Json, seconds: float) -> Json:
        process = self._process
        assert process and process.stdin and process.stdout
        with suppress(OSError, ValueError):
            process.stdin.write(json.dumps(request | {"seconds": seconds}) + "\n")
            process.stdin.flush()
            reply: Json = json.loads(process.stdout.readline())
            return reply
        self.stop()
        is_late = process.returncode == -signal.SIGALRM
        return {"error": f"It did not return within {seconds:g} s" if is_late else "It ended its process"}


class Tools:
    """`files` has each file's text by its URI. Its processes end with the context, or with this process."""

    def __init__(self, grpo: Grpo, files: dict[str, bytes], beat: Callable[[], None] = lambda: None) -> None:
        self.names, self.max_turns = [each.function for each in grpo.tools], grpo.max_tool_turns
        self._seconds, self._beat = grpo.tool_seconds, beat
        texts = {each.uri: files[each.uri].decode(errors="surrogateescape") for each in grpo.tools}
        loading = {"files": texts, "tools": [each.to_json() for each in grpo.tools]}
        self._workers = [_Worker(loading) for _ in range(_AT_ONCE)]
        self._idle = LifoQueue[_Worker]()
        for worker in self._workers:
            self._idle.put(worker)

    @classmethod
    def of_run(cls, grpo: Grpo, prepared: Path, beat: Callable[[], None]) -> Self:
        return cls(grpo, {uri: path.read_bytes() for uri, path in kept_rewards(grpo, prepared).items()}, beat)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.stop()

    def schemas(self) -> list[Json]:
        """As a chat template takes them, from each function's signature and docstring."""
        schemas: list[Json] = self._workers[-1].start(wants_schemas=True)["value"]
        return schemas

    def replies_to(self, turns: list[list[Json]]) -> list[list[Json]]:
        """For each turn's calls, the tools' messages."""
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(pool.map(lambda calls: list(map(self._reply, calls[:_MOST_CALLS_IN_A_TURN])), turns))

    def _reply(self, call: Json) -> Json:
        if call["name"] not in self.names:
            reply = {"error": f"There is no such tool. There are: {', '.join(self.names)}"}
        elif not isinstance(call["arguments"], dict):
            reply = {"error": "The arguments must be a JSON object"}
        else:
            worker = self._idle.get()
            try:
                reply = worker.call(call, self._seconds)
            finally:
                self._idle.put(worker)
        self._beat()
        content = reply["value"] if "value" in reply else json.dumps(reply, ensure_ascii=False)
        content = content[:_LONGEST_RESULT].encode(errors="replace").decode()
        return {"role": "tool", "name": str(call["name"]), "content": content}


def calls_a_tool(question: Question, answer: Answer) -> bool:
    """Whether the answer waits for replies. A row that expects a call is scored by that, and gets none."""
    return bool(answer.calls and question.tools) and not (answer.is_cut or question.expected_calls)


def has_failed(reply: Json) -> bool:
    return bool(reply["content"].startswith('{"error": '))


def calling_turn(text: str, calls: list[Json]) -> Json:
    """An assistant's message, as a chat template takes it."""
    turn = {"role": "assistant", "content": text}
    return turn | ({"tool_calls": [{"type": "function", "function": each} for each in calls]} if calls else {})
