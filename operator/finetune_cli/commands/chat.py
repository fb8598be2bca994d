"""finetune chat"""

import json
import subprocess
import sys
from contextlib import suppress
from typing import Annotated

import typer

from finetune_api.protocol.run_commands import Request
from finetune_cli.display.output import InputError
from finetune_cli.display.text import harmless_lines
from finetune_cli.local.trainer import ClaimOption
from finetune_cli.run_folders import Access, place_of, read_reply, trainer_process

_NEW = "/new"


def chat(
    run: Annotated[str, typer.Argument(help="A run folder, an alias or a manifest.")],
    prompt: Annotated[str | None, typer.Option("--prompt", "-p", help="Print the answer to this alone.")] = None,
    base: Annotated[bool, typer.Option("--base", help="Ask the model as it was before training.")] = False,
    max_new_tokens: Annotated[int, typer.Option(min=1, max=2**20, help="An answer is cut at this length.")] = 512,
    claim: ClaimOption = None,
) -> None:
    """Talk to a run's model on this machine, with its own system prompt. It answers greedily."""
    place = place_of(run, is_a_run=True)
    if place.job:
        raise InputError(f"chat runs the model here. Name the run folder, which is status.run.uri of {place.job}.")
    if prompt is not None and not prompt.strip():
        raise InputError("--prompt is empty. Give it a question.")
    request = Request(command="chat", base=base, max_new_tokens=max_new_tokens)
    with trainer_process(place, request, Access(claim or [])) as process, suppress(EOFError):
        read_reply(process)  # it has loaded
        if prompt is not None:
            _answer(process, [prompt])
        else:
            _converse(process)


def _converse(process: "subprocess.Popen[str]") -> None:
    turns: list[str] = []
    if is_a_person := sys.stdin.isatty():
        print(f"{_NEW} forgets the conversation, and Ctrl-D ends it.", file=sys.stderr)
    while True:
        if (said := input("> " * is_a_person).strip()) == _NEW:
            turns = []
        elif said:
            turns += [said, _answer(process, [*turns, said])]


def _answer(process: "subprocess.Popen[str]", turns: list[str]) -> str:
    """Prints it as it comes."""
    print(json.dumps([each.encode(errors="replace").decode() for each in turns]), file=process.stdin, flush=True)
    text = shown = ""
    while not (reply := read_reply(process)).is_last:
        text += reply.text or ""
        print(harmless_lines(text.strip()[len(shown) :]), end="", flush=True)
        shown = text.strip()
    print()
    return shown
