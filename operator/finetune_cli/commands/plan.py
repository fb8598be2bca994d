"""finetune plan"""

import typer
from rich.console import Console

from finetune_cli.display.output import Format, FormatOption, print_json, print_note, print_warnings
from finetune_cli.display.plan import show_plan, smaller_node_counts
from finetune_cli.local.trainer import FileArgument, local_trainer
from finetune_cli.trainer import ClaimOption, parse_claims
from finetune_operator.planning.choice import Task
from finetune_operator.planning.deepspeed_input import overrides_for, read_overrides
from finetune_operator.planning.plan import DoesNotFitError, make_plan


def plan(file: FileArgument, claim: ClaimOption = None, output: FormatOption = Format.TEXT) -> None:
    """Say whether the job fits its devices, how it would run, and for how long. A model's config.json is enough."""
    with local_trainer(file, parse_claims(claim), needs="model") as trainer:
        spec, text = trainer.job.spec, trainer.deepspeed_text(required=False)
        read_overrides(spec, text, spec.training.global_batch_size)
        surveyed = trainer.survey(text)
        facts = surveyed.facts
        assert facts
        overrides, refusal = overrides_for(spec, text, facts), None
        try:
            planned = make_plan(spec, facts, overrides)
        except DoesNotFitError as error:
            planned, refusal = error.plan, error
    warnings = surveyed.warnings
    if output == Format.JSON:
        extras = {"parameters": facts.parameters, "warnings": [each.to_json() for each in warnings]}
        if facts.chosen:
            extras["chosen"] = facts.chosen.to_json() | {"globalBatchSize": facts.global_batch_size}
        smaller = (
            {"fitsFewerNodes": smaller_node_counts(Task(spec, facts), overrides)} if spec.compute.is_elastic else {}
        )
        print_json(planned.to_json() | {"fits": refusal is None} | extras | smaller)
    else:
        show_plan(Console(highlight=False, soft_wrap=True), Task(spec, facts), overrides, planned)
        print_warnings(warnings)
    if refusal:
        print_note(f"{refusal.reason}: {refusal.message}")
        raise typer.Exit(1)
