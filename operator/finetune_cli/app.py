"""The `finetune` command."""

import functools
import inspect
import io
import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass

import typer

from finetune_api import VERSION
from finetune_cli.cluster.options import ContextOption, KubeconfigOption, NamespaceOption
from finetune_cli.commands.chat import chat
from finetune_cli.commands.data import data
from finetune_cli.commands.doctor import doctor
from finetune_cli.commands.evaluate import evaluate, predict
from finetune_cli.commands.import_config import import_config
from finetune_cli.commands.install_programs import install_programs
from finetune_cli.commands.logs import logs
from finetune_cli.commands.plan import plan
from finetune_cli.commands.promote import promote
from finetune_cli.commands.render import render
from finetune_cli.commands.run import run
from finetune_cli.commands.runs import runs
from finetune_cli.commands.suspend import resume, suspend
from finetune_cli.commands.sweep import sweep
from finetune_cli.commands.validate import validate
from finetune_cli.commands.watch import watch
from finetune_cli.display.output import InputError, print_note


def _with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer each field of a dataclass parameter as an option, so that commands can share a group of them."""
    signature = inspect.signature(command)
    types = {name: each.annotation for name, each in signature.parameters.items()}
    groups = {name: types[name] for name in types if is_dataclass(types[name])}

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def call(**options: object) -> None:
        for name, group in groups.items():
            options[name] = group(**{each.name: options.pop(each.name) for each in fields(group)})
        command(**options)

    parameters = [
        option.replace(kind=option.KEYWORD_ONLY)
        for name, each in signature.parameters.items()
        for option in (inspect.signature(groups[name]).parameters.values() if name in groups else [each])
    ]
    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (validate, render, data, plan, run, evaluate, predict, chat, sweep, install_programs):
    app.command()(command)
app.command("import")(_with_option_groups(import_config))
_ON_A_CLUSTER = [
    app.command()(_with_option_groups(each)).__name__ for each in (doctor, watch, logs, suspend, resume, runs, promote)
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _options(
    call: typer.Context,
    namespace: NamespaceOption = None,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Print the version."),
) -> None:
    """Fine-tune a language model from one short manifest."""
    # As with kubectl, these may come before the command too.
    values = {"namespace": namespace, "context": context, "kubeconfig": kubeconfig}
    if given := {name: value for name, value in values.items() if value}:
        if call.invoked_subcommand not in _ON_A_CLUSTER:
            raise typer.BadParameter(f"{call.invoked_subcommand} uses no cluster.", param_hint=f"--{min(given)}")
        call.default_map = dict.fromkeys(_ON_A_CLUSTER, given)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # rows and answers hold any character, and a terminal may not
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except InputError as error:
        print_note(str(error))
        sys.exit(1)


if __name__ == "__main__":
    main()
