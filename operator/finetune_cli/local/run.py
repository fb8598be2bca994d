"""A whole job on this machine: prepare, its attempts, and publishing."""

import math
import os

from finetune_api.spec import JobSpec
from finetune_api.status.facts import Facts
from finetune_api.status.job import RetryState
from finetune_api.status.plan import Hardware, Plan
from finetune_api.status.reports import Outcome, Result
from finetune_api.status.warnings import OF_PUBLISHING, JobWarning, one_for_each_reason
from finetune_cli.display.output import print_note, print_warnings
from finetune_cli.local.trainer import LocalTrainer, unless_failed
from finetune_operator.planning.deepspeed_config import deepspeed_config
from finetune_operator.planning.deepspeed_input import overrides_for, read_overrides
from finetune_operator.planning.pod import bytes_for_each_process
from finetune_operator.planning.retries import (
    Retry,
    choose_retry,
    describe_changes,
    lower_row_limit,
    next_plan,
    note_device_sizes,
)


def run_here(trainer: LocalTrainer) -> tuple[Result, list[JobWarning]]:
    """Takes the retries that cost only time, as the operator does. Any other is the user's call."""
    spec, state = trainer.job.spec, RetryState(hardware=_this_machine(trainer.job.spec))
    if spec.schedule:
        print_note("Only a cluster keeps to schedule. This is one run, on the inputs as they are now.")
        unless_failed(trainer.start("check", spec))
    while True:
        result, warnings, facts = _train(trainer, state, trainer.deepspeed_text(required=True))
        if not (spec.publishes or (facts and facts.needs_merging)):
            return result, warnings
        published = trainer.start("publish", spec)
        if not (published.failure and choose_retry(state, published.failure.reason, None) is Retry.FROM_EVALUATION):
            print_warnings(each for each in unless_failed(published).warnings if each not in warnings)
            earlier = [each for each in warnings if each.reason not in OF_PUBLISHING]
            return published.result or result, one_for_each_reason([*earlier, *published.warnings])
        print_note(published.failure.message)


def _train(
    trainer: LocalTrainer, state: RetryState, deepspeed_text: str | None
) -> tuple[Result, list[JobWarning], Facts | None]:
    spec = trainer.job.spec
    read_overrides(spec, deepspeed_text, spec.training.global_batch_size)
    if not spec.compute.device.is_host:
        unless_failed(trainer.start("devices", spec))
    prepared = unless_failed(trainer.start("prepare", spec))
    print_warnings(prepared.warnings)  # now, while Ctrl-C still saves hours
    if prepared.result:
        changed = ", ".join(prepared.changed_inputs)
        advice = f" Changed since then: {changed}. Change trigger to train again." if changed else ""
        if "dataset" in prepared.changed_inputs and spec.evaluates:
            advice += " Its scores are of the rows as they were; `finetune evaluate` scores it on corrected ones."
        print_note(f"This run was already finished, so nothing was trained.{advice}")
        return prepared.result, prepared.warnings, prepared.facts
    assert prepared.facts
    if prepared.is_trained:
        print_note("This run was already finished, so it is only evaluated.")

    if spec.compute.nodes > 1:
        print_note(f"This machine stands for all {spec.compute.nodes} nodes, with the same global batch.")
        split = spec.compute.sequence_parallel and math.gcd(
            spec.compute.sequence_parallel, spec.compute.devices_per_node
        )
        spec = spec.with_compute(nodes=1, sequence_parallel=split)
    if (outcome := _attempts(trainer, state, spec, prepared.facts, deepspeed_text)) is None:
        print_note(f"The devices hold rows of up to {state.row_limit:,} tokens, so the few longer ones are dropped.")
        trainer.row_limit = state.row_limit
        return _train(trainer, state, deepspeed_text)
    trained = unless_failed(outcome)
    assert trained.result
    print_warnings(each for each in trained.warnings if each not in prepared.warnings)
    return trained.result, one_for_each_reason([*prepared.warnings, *trained.warnings]), prepared.facts


def _attempts(
    trainer: LocalTrainer, state: RetryState, spec: JobSpec, facts: Facts, deepspeed_text: str | None
) -> Outcome | None:
    """The last attempt's outcome, or None if prepare must first drop a few rows that are too long for the devices."""
    overrides = overrides_for(spec, deepspeed_text, facts)
    plan: Plan | None = None
    saved_by: Plan | None = None
    outcome: Outcome | None = None
    while saved_by or not lower_row_limit(state, spec, facts, overrides):
        earlier, plan = plan, next_plan(state, spec, facts, overrides, saved_by)
        if earlier and outcome and outcome.failure:
            if not (changes := describe_changes(earlier, plan)):
                return outcome
            print_note(f"The device ran out of memory. The next attempt is leaner: {changes}.")
        outcome = trainer.start("train", spec, plan, deepspeed_config(spec, plan, overrides))
        if outcome.device_bytes:
            note_device_sizes(state, [outcome.device_bytes])
        retry = choose_retry(state, outcome.failure.reason, plan) if outcome.failure else None
        if retry is not Retry.WITH_A_LEANER_PLAN and outcome.kind != "Measured":
            return outcome
        if outcome.report and outcome.report.latest_checkpoint:
            saved_by = plan
    return None


def _this_machine(spec: JobSpec) -> Hardware:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if not spec.compute.device.is_host:
        return Hardware(node_bytes=memory)
    return Hardware(device_bytes=bytes_for_each_process(spec, memory), source="machine", node_bytes=memory)
