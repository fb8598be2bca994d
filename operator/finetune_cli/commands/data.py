"""finetune data"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from finetune_api.harmless_text import one_line, spelled_out
from finetune_api.protocol.replies import Preview
from finetune_api.reasons import JobError
from finetune_api.spec.dataset import SEQUENCE_TOKENS
from finetune_api.spec.metrics import JSON_FIELD
from finetune_cli.display.output import (
    Format,
    FormatOption,
    InputError,
    aligned,
    counted,
    harmless_line,
    print_json,
    print_warnings,
)
from finetune_cli.display.status import describe_requests
from finetune_cli.local.trainer import FileArgument, LocalTrainer, local_trainer
from finetune_cli.trainer import ClaimOption, parse_claims

_REPEATED_TOKEN = r"(<[^<>]{1,40}>|\[[A-Z_]{1,40}\])\1{3,}"  # an image may be thousands of them


def data(
    file: FileArgument,
    rows: Annotated[int, typer.Option("--rows", "-n", min=0, help="How many rows to show.")] = 3,
    claim: ClaimOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Show the rows as the trainer sees them, and their classes, copies and prompts with two answers."""
    with local_trainer(file, parse_claims(claim), needs="inputs") as trainer:
        preview = trainer.preview(rows)
        if _may_not_fit(trainer, preview):
            with suppress(InputError, JobError):  # the rows can be shown for a model that cannot be planned
                trainer.survey(trainer.deepspeed_text(required=False))
            preview = trainer.preview(rows) if trainer.row_limit else preview
    if output == Format.JSON:
        unused = set() if preview.images else {"images", "image_tokens"}
        unused |= {"good_rows", "is_good"} if preview.good_rows is None else set()
        of_a_teacher = {"teacher_requests"} if preview.teacher_requests is None else set()
        hidden: dict[str, Any] = dict.fromkeys({"longest_row", *unused, *of_a_teacher}, True) | {
            "examples": {"__all__": {"stretches", *unused}}
        }
        print_json(preview.model_dump(exclude=hidden))
    else:
        _show(preview, Console(highlight=False, soft_wrap=True))
        print_warnings(preview.warnings)


def _may_not_fit(trainer: LocalTrainer, preview: Preview) -> bool:
    """Whether it is worth the seconds of a plan to see if the devices would cost some rows."""
    compute = trainer.job.spec.compute
    has_a_size = compute.device_memory or (compute.device.is_host and compute.memory)
    return preview.longest_row is not None and bool(has_a_size or preview.longest_row > SEQUENCE_TOKENS)


def _show(preview: Preview, console: Console) -> None:
    in_colour = console.color_system is not None and not console.no_color
    for number, example in enumerate(preview.examples, 1):
        images = "".join(f", an image of {width} x {height}" for width, height in example.images)
        mark = {None: "", True: ", a good answer", False: ", a bad answer, which is made less likely"}[example.is_good]
        console.print(Text(f"--- row {number}{images}{mark}", style="bold"))
        text = Text()
        for stretch in example.stretches:
            # A row's own escape codes would otherwise drive the terminal.
            shown = spelled_out(stretch.text)
            shown = re.sub(_REPEATED_TOKEN, _counted, shown) if example.images else shown
            text.append(
                f"[[{shown}]]" if stretch.trained and not in_colour else shown, "green" if stretch.trained else "dim"
            )
        console.print(text)
    key = "green" if in_colour else "[[double brackets]]"
    summary = (
        f"{preview.rows:,} {preview.format} rows; {preview.truncated:,} cut to maxLength, {preview.dropped:,} dropped"
    )
    images = f"; {preview.images:,} images in {preview.image_tokens:,} tokens" if preview.images else ""
    console.print(Text(f"\n{summary}{images}. What is learned is in {key}."))
    for line in (
        *describe_requests(preview.teacher_requests),
        *_marks(preview),
        *_copies(preview),
        *_classes(preview),
        *_two_answers(preview),
    ):
        console.print(Text(one_line(line)))


def _marks(preview: Preview) -> list[str]:
    good = preview.good_rows
    return [] if good is None else [f"Marked good: {good:,}. Marked bad: {preview.rows - good:,}."]


def _copies(preview: Preview) -> list[str]:
    held_out = [f"{counted(preview.held_out_rows, 'more row')} held out."] * bool(preview.held_out_rows)
    repeats = f"{counted(preview.repeated_rows, 'row')} with an earlier row's prompt"
    copies = [f"Copies: {repeats}, and {preview.near_copies:,} more with nearly that."]
    return held_out + copies * bool(preview.repeated_rows or preview.near_copies)


def _classes(preview: Preview) -> Iterator[str]:
    for metric, classes in preview.classes.items():
        heading = metric.removeprefix(JSON_FIELD) if metric.startswith(JSON_FIELD) else "Answer"
        rows = [[heading, "Trained", "Held out"]]
        rows += [[each.label, f"{each.trained:,}", f"{each.held_out:,}"] for each in classes]
        yield from ("", *aligned([row[: 3 if preview.held_out_rows else 2] for row in rows]))


def _two_answers(preview: Preview) -> Iterator[str]:
    if count := preview.prompts_with_two_answers:
        first = f", of which the first {len(preview.two_answers)} are" * (count > len(preview.two_answers))
        yield from ("", f"{counted(count, 'prompt')} with more than one answer{first}:")
    for each in preview.two_answers:
        yield f'  "{harmless_line(each.prompt)}"'
        yield from (f"    {line}" for line in aligned([[answer, ", ".join(at)] for answer, at in each.answers.items()]))


def _counted(run: re.Match[str]) -> str:
    return f"{run[1]}(x{len(run[0]) // len(run[1])})"
