"""Finds, lists and promotes the runs under an output."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from finetune_api.protocol.replies import Promotion, RunSummary
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.metrics import EVAL_LOSS
from finetune_api.spec.uris import ResultKind
from finetune_trainer.run.aliases import Alias, alias_target, check_alias
from finetune_trainer.run.deliveries import damage_to
from finetune_trainer.run.folder import Output, StoredRun
from finetune_trainer.run.gate_state import stored_gate
from finetune_trainer.run.held_out import kept_sets
from finetune_trainer.run.questions import QUESTIONS_FILE
from finetune_trainer.run.records import RunRecord
from finetune_trainer.stores.locations import describe_absence
from finetune_trainer.stores.transfers import PARALLEL_FILES
from finetune_trainer.tracking.base import flattened


def list_runs(output: Output) -> list[RunSummary]:
    uri = output.uri.rstrip("/") or "/"
    names = [name for name in output.store.entries("") if not name.startswith(".")]
    if not names and (absence := describe_absence(output.workspace, "output.uri", uri)):
        raise _refusal(f"{uri} does not exist.{absence}")
    if "run.json" in names:
        raise _refusal(f"{uri} is one run. Name the folder that holds it.")
    aliases = defaultdict(list)
    with ThreadPoolExecutor(PARALLEL_FILES) as pool:
        for name, target in zip(names, pool.map(lambda name: alias_target(output, name), names), strict=True):
            aliases[target].append(name)
        found = [each for each in pool.map(lambda name: _summary(output.run(name)), aliases[None]) if each]
    for each in found:
        each.aliases = aliases[each.name]
    return sorted(found, key=lambda each: each.created)


def finished_run(output: Output, name: str) -> tuple[StoredRun, RunRecord]:
    """The run that `name` names: by its folder, by an alias, or by its model/ or adapter/."""
    folder = output.run(alias_target(output, name) or name)
    if (record := folder.read("run.json", RunRecord)) is None:
        above, _, parent = output.uri.rstrip("/").rpartition("/")
        if name in tuple(ResultKind) and parent and not above.endswith(":/"):
            return finished_run(Output(output.workspace, f"{above}/"), parent)
        absence = describe_absence(output.workspace, "output.uri", folder.uri)
        raise _refusal(f"{folder.uri} is no run folder and no alias.{absence} `finetune runs` lists an output's runs.")
    if (result := folder.result()) is None:
        raise _refusal(f"{folder.uri} has not finished training, so it has no model yet.")
    if damage := damage_to(folder, result.kind):
        raise _refusal(f"In {folder.uri}, {damage}. Run its job again, which delivers it from the last checkpoint.")
    return folder, record


def promote(output: Output, run: str, name: str, *, force: bool) -> Promotion:
    folder, _ = finished_run(output, run)
    run, result = folder.name, folder.result()
    assert result
    if (gate := stored_gate(folder, result)) and not (gate.passed or force):
        if gate.unchecked:
            raise _refusal(f"{run} has yet to pass its gate. Run its job again. --force promotes it all the same.")
        raise _refusal(f"{run} has failed its gate: {' '.join(gate.failures)} --force promotes it all the same.")
    check_alias(folder.output, name, "--alias")
    alias = Alias(folder.output, name)
    while True:
        previous, _ = alias.look()
        if alias.move(run, folder.uri, previous, "promote"):
            lost_model = (
                previous and not folder.store.entries("model") and folder.sibling(previous).store.entries("model")
            )
            note = f"It was never merged, so {name}/model is gone: it has only {name}/adapter." if lost_model else None
            return Promotion(run=run, previous=previous, note=note)


def _summary(folder: StoredRun) -> RunSummary | None:
    """None for a folder that holds no run."""
    with suppress(JobError):
        if record := folder.read("run.json", RunRecord):
            result, held_out = folder.result(), (record.prepared_files or {}).get(QUESTIONS_FILE)
            corrected = kept_sets(folder).get("")
            scores = {EVAL_LOSS: result.eval_loss} if result and result.eval_loss is not None else {}
            scores |= {each.metric: each.tuned for each in (result and result.scores) or []}
            return RunSummary(
                name=folder.name,
                uri=folder.uri,
                created=record.created,
                settings=flattened({key: value for key, value in record.resolved.items() if key != "runName"}),
                eval_rows_digest=corrected.folder if corrected else held_out and held_out.checksum,
                scores=scores,
                result=result and result.model_copy(update={"samples": [], "gate": stored_gate(folder, result)}),
            )
    return None


def _refusal(message: str) -> JobError:
    return JobError(Reason.INVALID_SPEC, message)
