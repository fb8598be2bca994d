"""The `finetune` command."""

import io
import sys

import typer

from finetune_api import VERSION
from finetune_cli.data import data
from finetune_cli.import_config import import_config
from finetune_cli.output import InputError
from finetune_cli.plan import plan
from finetune_cli.render import render
from finetune_cli.run import run
from finetune_cli.validate import validate

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (validate, render, data, plan, run):
    app.command()(command)
app.command("import")(import_config)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Print the version."),
) -> None:
    """Fine-tune a language model from one short manifest."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # rows and answers hold any character, and a terminal may not
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(1)


if __name__ == "__main__":
    main()
