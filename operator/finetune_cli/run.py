"""finetune run"""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from finetune_api.reasons import JobError, Reason
from finetune_api.reports import Facts, Layout, Outcome, Result
from finetune_api.spec import JobSpec
from finetune_cli.local_trainer import LocalTrainer
from finetune_cli.manifest_file import read_manifest_file
from finetune_cli.output import Format, FormatOption, InputError, print_json
from finetune_operator.planning.deepspeed_config import deepspeed_config
from finetune_operator.planning.deepspeed_input import read_wishes
from finetune_operator.planning.plan import make_plan


def run(
    file: Annotated[str, typer.Argument(help="A manifest with one FineTuneJob. Paths in it are relative to it.")],
    claim: Annotated[list[str] | None, typer.Option(metavar="NAME=DIR", help="The folder for pvc://NAME.")] = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Train on this machine, with no cluster. Ctrl-C saves a checkpoint; running it again resumes."""
    claims = dict(map(_parse_claim, claim or []))
    manifest = read_manifest_file(file)
    job, *others = manifest.valid_jobs()
    if others:
        raise InputError(f"{file} holds {len(others) + 1} FineTuneJobs. Give run a file with one.")
    deepspeed_text = manifest.deepspeed_text(job)
    if (reference := job.spec.deepspeed.config_map_ref) and deepspeed_text is None:
        raise InputError(
            f"deepspeed.configMapRef names {reference.name}/{reference.key}. Put that ConfigMap in {file}."
        )

    with tempfile.TemporaryDirectory(prefix="finetune-") as folder:
        try:
            result = _train(LocalTrainer(manifest, job, claims, Path(folder)), job.spec, deepspeed_text)
        except JobError as error:
            raise InputError(f"{error.reason}: {error.message}") from error
    if output == Format.JSON:
        print_json(result.to_json() | {"formatVersion": 1})
    else:
        print(describe_result(result))


def _parse_claim(text: str) -> tuple[str, Path]:
    name, _, folder = text.partition("=")
    if not name or not folder:
        raise typer.BadParameter(f"{text} is not NAME=DIR.", param_hint="--claim")
    return name, Path(folder).expanduser()


def _train(trainer: LocalTrainer, spec: JobSpec, deepspeed_text: str | None) -> Result:
    read_wishes(spec, deepspeed_text, spec.training.global_batch_size)
    prepared = _unless_failed(trainer.start("prepare", spec))
    if prepared.result:
        changed = ", ".join(prepared.changed_inputs)
        advice = f" Changed since then: {changed}. Change trigger to train again." if changed else ""
        print(f"This run was already finished, so nothing was trained.{advice}", file=sys.stderr)
        return prepared.result
    assert prepared.facts

    if spec.compute.nodes > 1:
        print(f"This machine stands for all {spec.compute.nodes} nodes, with the same global batch.", file=sys.stderr)
        spec = spec.model_copy(update={"compute": spec.compute.model_copy(update={"nodes": 1})})
    result = _unless_failed(_attempts(trainer, spec, prepared.facts, deepspeed_text)).result
    assert result
    return result


def _attempts(trainer: LocalTrainer, spec: JobSpec, facts: Facts, deepspeed_text: str | None) -> Outcome:
    """A device out of memory is retried on a leaner plan. Whether to retry anything else is the user's call."""
    wishes = read_wishes(spec, deepspeed_text, facts.global_batch_size)
    plan, ooms = make_plan(spec, facts, wishes), 0
    while True:
        outcome = trainer.start("train", spec, plan, deepspeed_config(spec, plan, wishes))
        if not outcome.failure or outcome.failure.reason != Reason.DEVICE_OUT_OF_MEMORY:
            return outcome
        if outcome.report and outcome.report.latest_checkpoint:
            facts.checkpoint_layout = Layout(stage=plan.stage, devices=spec.compute.devices)
        ooms += 1
        if (leaner := make_plan(spec, facts, wishes, device_ooms=ooms)) == plan:
            return outcome
        print("The device ran out of memory. Trying a leaner plan.", file=sys.stderr)
        plan = leaner


def _unless_failed(outcome: Outcome) -> Outcome:
    if outcome.failure:
        raise InputError(f"{outcome.failure.reason}: {outcome.failure.message}")
    if outcome.kind == "Stopped":
        step = outcome.report and outcome.report.latest_checkpoint
        raise InputError(f"Stopped. Running it again {f'resumes from step {step}' if step else 'goes on'}.")
    return outcome


def describe_result(result: Result) -> str:
    lines = [f"Succeeded after {result.steps} steps. The result is in {result.uri}"]
    lines.append(f"Training loss {result.train_loss:.4f}")
    if result.eval_loss is not None and result.base_eval_loss is not None:
        lines.append(f"Eval loss {result.eval_loss:.4f}, from {result.base_eval_loss:.4f}")
    for sample in result.samples:
        texts = {"Prompt": sample.prompt, "Before": sample.before, "After": sample.after}
        lines += ["", *(f"{name + ':':8}{' '.join(text.split())}" for name, text in texts.items() if text is not None)]
    return "\n".join(lines)
