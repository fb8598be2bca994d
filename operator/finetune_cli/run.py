"""finetune run"""

import sys

from finetune_api.reasons import Reason
from finetune_api.reports import Facts, Layout, Outcome, Result
from finetune_api.spec import JobSpec
from finetune_cli.local_trainer import ClaimOption, FileArgument, LocalTrainer, local_trainer, unless_failed
from finetune_cli.output import Format, FormatOption, InputError, print_json
from finetune_operator.planning.deepspeed_config import deepspeed_config
from finetune_operator.planning.deepspeed_input import read_wishes
from finetune_operator.planning.plan import make_plan


def run(file: FileArgument, claim: ClaimOption = None, output: FormatOption = Format.TEXT) -> None:
    """Train on this machine, with no cluster. Ctrl-C saves a checkpoint; running it again resumes."""
    with local_trainer(file, claim, writes=True) as trainer:
        spec, deepspeed_text = trainer.job.spec, trainer.manifest.deepspeed_text(trainer.job)
        if (reference := spec.deepspeed.config_map_ref) and deepspeed_text is None:
            raise InputError(f"deepspeed.configMapRef names {reference.name}/{reference.key}. Put it in {file} too.")
        result = _train(trainer, spec, deepspeed_text)
        if spec.publishes:
            result = unless_failed(trainer.start("publish", spec)).result or result
    if output == Format.JSON:
        print_json(result.to_json() | {"formatVersion": 1})
    else:
        print(describe_result(result))


def _train(trainer: LocalTrainer, spec: JobSpec, deepspeed_text: str | None) -> Result:
    read_wishes(spec, deepspeed_text, spec.training.global_batch_size)
    prepared = unless_failed(trainer.start("prepare", spec))
    if prepared.result:
        changed = ", ".join(prepared.changed_inputs)
        advice = f" Changed since then: {changed}. Change trigger to train again." if changed else ""
        print(f"This run was already finished, so nothing was trained.{advice}", file=sys.stderr)
        return prepared.result
    assert prepared.facts

    if spec.compute.nodes > 1:
        print(f"This machine stands for all {spec.compute.nodes} nodes, with the same global batch.", file=sys.stderr)
        spec = spec.model_copy(update={"compute": spec.compute.model_copy(update={"nodes": 1})})
    result = unless_failed(_attempts(trainer, spec, prepared.facts, deepspeed_text)).result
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


def describe_result(result: Result) -> str:
    lines = [f"Succeeded after {result.steps} steps. The result is in {result.uri}"]
    lines.append(f"Training loss {result.train_loss:.4f}")
    if result.eval_loss is not None and result.base_eval_loss is not None:
        lines.append(f"Eval loss {result.eval_loss:.4f}, from {result.base_eval_loss:.4f}")
    for sample in result.samples:
        texts = {"Prompt": sample.prompt, "Before": sample.before, "After": sample.after}
        lines += ["", *(f"{name + ':':8}{' '.join(text.split())}" for name, text in texts.items() if text is not None)]
    return "\n".join(lines)
