"""The run in Weights & Biases."""

import os
from typing import Literal

from finetune_api.protocol.job_file import JobFile
from finetune_trainer.run.records import MetricsLine, RunRecord
from finetune_trainer.tracking.base import metrics_of, parameters_of, run_key


class WandbRun:
    def __init__(self, job: JobFile, record: RunRecord) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_DIR", job.scratch_dir)
        import wandb

        settings = job.spec.reporting.wandb
        assert settings
        # It would also send this process's console, command line and machine, which are not the training's.
        alone = wandb.Settings(console="off", silent=True, x_disable_stats=True, x_disable_meta=True, init_timeout=30)
        self._run = wandb.init(
            project=settings.project,
            entity=settings.entity,
            name=job.run_name,
            id=run_key(job, record),
            resume="allow",
            config=parameters_of(record),
            settings=alone,
        )
        self._next_step = self._run.step

    def send(self, lines: list[MetricsLine]) -> None:
        for line in lines:
            if line.step >= self._next_step:
                self._run.log(metrics_of(line), step=line.step, commit=True)
                self._next_step = line.step + 1

    def send_scores(self, scores: dict[str, float], step: int) -> None:
        self._run.summary.update(scores)

    def finish(self, state: Literal["FINISHED", "FAILED"]) -> None:
        self._run.finish(exit_code=int(state == "FAILED"))
