"""finetune run"""

import typer

from finetune_api.harmless_text import one_line
from finetune_api.reasons import Reason
from finetune_cli.display.output import Format, FormatOption, print_json, print_note
from finetune_cli.display.status import describe_result
from finetune_cli.local.run import run_here
from finetune_cli.local.trainer import FileArgument, local_trainer
from finetune_cli.trainer import ClaimOption, parse_claims


def run(file: FileArgument, claim: ClaimOption = None, output: FormatOption = Format.TEXT) -> None:
    """Train on this machine, with no cluster. Ctrl-C saves a checkpoint; running it again resumes."""
    with local_trainer(file, parse_claims(claim), needs="everything") as trainer:
        result, warnings = run_here(trainer)
    if output == Format.JSON:
        print_json(result.to_json() | {"formatVersion": 1, "warnings": [each.to_json() for each in warnings]})
    else:
        print(describe_result(result))
        if warnings:
            print(f"Warnings: {', '.join(each.reason for each in warnings)}. They are above, and in result.json.")
    if gate := result.failed_gate:
        print_note(one_line(f"{Reason.GATE_FAILED}: {gate.message}"))
        raise typer.Exit(1)
