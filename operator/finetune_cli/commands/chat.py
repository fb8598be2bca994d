"""finetune chat"""

import json
import sys
from contextlib import suppress
from subprocess import Popen
from typing import Annotated

import typer

from finetune_api.protocol.job_file import spec_for_the_trainer
from finetune_api.protocol.replies import AnswerPiece, ChatReady
from finetune_api.protocol.requests import Chat
from finetune_cli.display.output import InputError, harmless_lines
from finetune_cli.outputs.locations import parse_location
from finetune_cli.outputs.requests import start_here
from finetune_cli.trainer import ClaimOption, parse_claims, replies_of

_NEW = "/new"


def chat(
    run: Annotated[str, typer.Argument(help="A run folder, an alias or a manifest.")],
    prompt: Annotated[str | None, typer.Option("--prompt", "-p", help="Print the answer to this alone.")] = None,
    base: Annotated[bool, typer.Option("--base", help="Ask the model as it was before training.")] = False,
    max_new_tokens: Annotated[int, typer.Option(min=1, max=2**20, help="An answer is cut at this length.")] = 512,
    claim: ClaimOption = None,
) -> None:
    """Talk to a run's model on this machine, with its own system prompt. It answers greedily."""
    location = parse_location(run, is_a_run=True)
    if name := location.job_name:
        raise InputError(f"chat runs the model here. Name the run folder, which is status.run.uri of {name}.")
    if prompt is not None and not prompt.strip():
        raise InputError("--prompt is empty. Give it a question.")
    spec = spec_for_the_trainer(job.spec) if (job := location.manifest_job) else None
    request = Chat(base=base, max_new_tokens=max_new_tokens, spec=spec)
    with start_here(location, request, parse_claims(claim)) as trainer, suppress(EOFError):
        next(replies_of(trainer, ChatReady))
        if prompt is not None:
            _answer(trainer, [prompt])
        else:
            _converse(trainer)


def _converse(trainer: Popen[str]) -> None:
    turns: list[str] = []
    if is_a_person := sys.stdin.isatty():
        print(f"{_NEW} forgets the conversation, and Ctrl-D ends it.", file=sys.stderr)
    while True:
        if (said := input("> " * is_a_person).strip()) == _NEW:
            turns = []
        elif said:
            turns += [said, _answer(trainer, [*turns, said])]


def _answer(trainer: Popen[str], turns: list[str]) -> str:
    """The model's answer to the last turn, which is printed as it comes."""
    line = json.dumps([each.encode(errors="replace").decode() for each in turns])
    print(line, file=trainer.stdin, flush=True)
    text = shown = ""
    while isinstance(reply := next(replies_of(trainer, AnswerPiece, ChatReady)), AnswerPiece):
        text += reply.text
        print(harmless_lines(text.strip()[len(shown) :]), end="", flush=True)
        shown = text.strip()
    print()
    return shown
