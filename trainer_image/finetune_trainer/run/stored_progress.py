"""How a run stands, told from its folder alone."""

from finetune_api.status.reports import Progress, Report
from finetune_trainer.run.checkpoints import CheckpointStore, best_step
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.journal import read_metrics, read_position


def standing_of(folder: RunFolder) -> Report:
    committed, lines = CheckpointStore(folder).committed_steps(), read_metrics(folder)
    eval_losses = {line.step: line.eval_loss for line in lines if line.eval_loss is not None}
    best = best_step(committed, eval_losses)
    finished = lines and (lines[-1].step == lines[-1].total_steps or folder.store.info("result.json"))
    return Report(
        progress=Progress.model_validate(lines[-1].to_json()) if finished else None,
        latest_checkpoint=committed[0] if committed else None,
        best_checkpoint=best,
        best_eval_loss=None if best is None else eval_losses[best],
        lost_steps=read_position(folder).lost_steps,
    )
