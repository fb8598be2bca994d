"""Brings a finished run's stored gate into line with the job that now names it."""

from finetune_api.identity import evaluation_hash
from finetune_api.status.reports import Result
from finetune_api.status.warnings import OF_PUBLISHING
from finetune_trainer.export.card_scores import update_cards
from finetune_trainer.run.answers import last_compared
from finetune_trainer.run.folder import REPORT, RunFolder
from finetune_trainer.run.gate_state import note_judged, stored_gate
from finetune_trainer.scoring.gate import gate_before_scoring


def reset_gate(folder: RunFolder, result: Result) -> None:
    """A verdict holds only for the evaluation that gave it. This comes before whatever can fail in the new one."""
    spec, gate = folder.job.spec, gate_before_scoring(folder.job.spec, result.ruin)
    is_scored = spec.evaluates and last_compared(folder).settings == evaluation_hash(spec)
    if (is_scored and result.gate) or stored_gate(folder, result) == result.gate == gate:
        return
    result.gate = gate
    folder.write_result(result, [each for each in folder.result_warnings() if each.reason not in OF_PUBLISHING])
    keep_verdict(folder, result)
    update_cards(folder, result)
    folder.store.remove(REPORT)  # the agent writes a missing one anew


def keep_verdict(folder: RunFolder, result: Result) -> None:
    """Must come before result.json is removed, or a run of an earlier release would be judged as a new one."""
    note_judged(folder, is_exempt=result.ruin is None)
