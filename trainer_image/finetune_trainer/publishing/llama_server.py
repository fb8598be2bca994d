"""llama.cpp's server on a GGUF file, for as long as that is being asked."""

import os
import secrets
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from finetune_api.reasons import JobError, Reason
from finetune_api.spec.exports import SERVER_CONTEXT_TOKENS
from finetune_trainer.export.gguf import FIELD
from finetune_trainer.export.running import cause_in, program
from finetune_trainer.runtime.cores import usable_cores
from finetune_trainer.scoring.chat_client import PAUSES, ChatServer

_MOST_SLOTS = 8
_LOAD_SECONDS = _REPLY_SECONDS = 3600  # a large model on few cores is slow, and a request may wait for a slot


@contextmanager
def llama_server(file: Path, row_tokens: int, new_tokens: int, beat: Callable[[], None]) -> Iterator[ChatServer]:
    """`row_tokens` is the length of the longest prompt with its answer."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    slots, key = max(1, min(_MOST_SLOTS, SERVER_CONTEXT_TOKENS // row_tokens)), secrets.token_hex(16)
    settings = {"model": file, "host": "127.0.0.1", "port": port, "threads": usable_cores(), "device": "none"}
    settings |= {"parallel": slots, "ctx-size": slots * row_tokens, "fit": "off", "cache-ram": 0}
    options = [str(part) for name, value in settings.items() for part in (f"--{name}", value)]
    command = [str(program("llama-server", FIELD)), *options, "--offline", "--no-webui"]
    log, address = file.with_suffix(".log"), f"http://127.0.0.1:{port}"
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=os.environ | {"LLAMA_API_KEY": key}, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + _LOAD_SECONDS
        while not _is_up(address):
            if (code := process.poll()) is not None or time.monotonic() > deadline:
                cause = cause_in(log.read_text(errors="replace").splitlines(), code or 1)
                message = f"{FIELD}: llama.cpp's server cannot load the model: {cause}. Remove the export."
                raise JobError(Reason.PUBLISH_FAILED, message)
            beat()
            time.sleep(0.1)
        yield ChatServer(f"{address}/v1", "tuned", key, _REPLY_SECONDS, PAUSES, new_tokens, uses_proxy=False)
    finally:
        process.kill()
        process.wait()
        log.unlink()


def _is_up(address: str) -> bool:
    with suppress(httpx2.HTTPError):
        return httpx2.get(f"{address}/health", trust_env=False).is_success
    return False
