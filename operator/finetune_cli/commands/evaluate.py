"""finetune evaluate and finetune predict"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from finetune_api.protocol.class_table import class_table
from finetune_api.protocol.replies import Evaluated
from finetune_api.protocol.requests import AnswerRows
from finetune_api.status.score_table import score_notes, score_table
from finetune_cli.display.output import Format, FormatOption, InputError, aligned, harmless_line, print_json, print_note
from finetune_cli.outputs.answering import answer_rows
from finetune_cli.trainer import ClaimOption, parse_claims

RunArgument = Annotated[
    str, typer.Argument(help="A run folder, an alias or a manifest; or the URL of a server with OpenAI's chat API.")
]
RowsArgument = Annotated[str, typer.Argument(help="The rows, in any form that dataset.uri takes.")]
ModelOption = Annotated[str | None, typer.Option(metavar="NAME", help="The model to ask the server for.")]
LikeOption = Annotated[str | None, typer.Option(metavar="RUN", help="For a server: read the rows as this run does.")]
TokensOption = Annotated[int | None, typer.Option(min=1, max=2**20, help="An answer is cut at this length.")]


def evaluate(
    run: RunArgument,
    file: RowsArgument,
    model: ModelOption = None,
    like: LikeOption = None,
    scorer: Annotated[list[str] | None, typer.Option(help="A built-in scorer, in place of the run's own.")] = None,
    rows: Annotated[int | None, typer.Option(min=1, help="Score at most this many rows, chosen at random.")] = None,
    only_tuned: Annotated[
        bool, typer.Option("--only-tuned", help="Leave out the base and the prompted model.")
    ] = False,
    answers: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each row's answers and scores.")] = None,
    max_new_tokens: TokensOption = None,
    claim: ClaimOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Score a run, or a served model, on other rows. After an interruption, running it again goes on."""
    request = AnswerRows(
        command="evaluate",
        file=file,
        scorers=scorer or [],
        rows=rows,
        only_tuned=only_tuned,
        max_new_tokens=max_new_tokens,
    )
    if answers and not (answers.parent.is_dir() and not answers.is_dir() and answers.resolve() != Path(file).resolve()):
        raise InputError(f"--answers is {answers}. Name a new file in a folder that exists.")
    with _going_on_later(), ExitStack() as stack:
        lines = None
        for each in answer_rows(run, model, like, request, parse_claims(claim)):
            if isinstance(each, Evaluated):
                result = each
            elif answers:
                lines = lines or stack.enter_context(answers.open("w", encoding="utf-8"))
                print(json.dumps(each, ensure_ascii=False), file=lines)
    if output == Format.JSON:
        print_json(result.to_json())
    else:
        print("\n".join(_described(result, model)))


def predict(
    run: RunArgument,
    file: RowsArgument,
    model: ModelOption = None,
    like: LikeOption = None,
    max_new_tokens: TokensOption = None,
    claim: ClaimOption = None,
) -> None:
    """Print each row as JSON Lines, with the model's answer. After an interruption, running it again goes on."""
    request = AnswerRows(command="predict", file=file, max_new_tokens=max_new_tokens)
    with _going_on_later():
        for row in answer_rows(run, model, like, request, parse_claims(claim)):
            print(json.dumps(row))


@contextmanager
def _going_on_later() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print_note("Stopped. The answers so far are kept, so the same command goes on from here.")
        raise typer.Exit(130) from None


def _described(result: Evaluated, served: str | None) -> Iterator[str]:
    headings, *rows = score_table(result.scores)
    yield from aligned([[served if served and each == "Tuned" else each for each in headings], *rows])
    yield from map(harmless_line, (*score_notes(result.scores), *result.notes))
    for metric, classes in result.classes.items():
        yield from ("", harmless_line(metric), *aligned(class_table(classes)))
