"""Does whatever publishing a finished run still lacks. Each step is recorded as it ends, so a retry repeats none."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from finetune_api.reasons import JobError, Reason
from finetune_api.spec.metrics import EVAL_LOSS
from finetune_api.spec.uris import ResultKind, join_uri
from finetune_api.status.reports import Outcome
from finetune_api.status.warnings import OF_PUBLISHING, JobWarning, one_for_each_reason
from finetune_trainer.export.card_scores import update_cards
from finetune_trainer.export.hub_push import push_to_hub
from finetune_trainer.publishing.alias import point_alias
from finetune_trainer.publishing.merged_model import merge_for_servers, store_merged
from finetune_trainer.publishing.mlflow_registry import register_in_mlflow
from finetune_trainer.run.alias_history import PUBLISHED
from finetune_trainer.run.deliveries import damage_to
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.gate_state import alias_note
from finetune_trainer.run.progress import read_metrics
from finetune_trainer.run.records import Published
from finetune_trainer.run.retention import delete_old_runs
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.scoring.gate import gate_before_scoring
from finetune_trainer.scoring.run_scores import evaluate
from finetune_trainer.tracking import trackers_of
from finetune_trainer.tracking.base import scores_of
from finetune_trainer.tracking.mlflow_run import MlflowRun

logger = logging.getLogger(__name__)


class Publication:
    """The publishing of one finished run. `complete` does it."""

    def __init__(self, channel: AgentChannel) -> None:
        self._channel = channel
        self._job = channel.job()
        self._folder = RunFolder(self._job)
        self._record = self._folder.prepared_record()
        result = self._folder.result()
        if result is None:
            raise self._damaged("result.json is gone")
        self._result = result
        self._done = self._folder.read(PUBLISHED, Published) or Published()
        self._warnings: list[JobWarning] = []

    def complete(self) -> Outcome:
        output, mlflow = self._job.spec.output, self._job.spec.reporting.mlflow
        self._result.gate = gate_before_scoring(self._job.spec, self._result.ruin)
        compared_with = self._evaluate() if self._job.spec.evaluates else None
        if gate := self._result.failed_gate:
            if note := alias_note(self._folder):
                gate.note = note
                self._save()
            logger.warning(gate.message)
            return self._finish([name for name in trackers_of(self._job.spec) if not self._update_tracker(name)])
        self._ensure_loadable()
        if output.alias:
            self._point_alias(output.alias, compared_with)
        unreached = [name for name in trackers_of(self._job.spec) if not self._update_tracker(name)]
        if output.hub and (push := f"{output.hub.repo} {self._result.kind}") not in self._done.pushed:
            self._done.pushed[push] = push_to_hub(self._job, self._folder.fetch(self._result.kind))
            self._save()
        if mlflow and mlflow.register_as:
            key = f"{mlflow.uri} {mlflow.register_as}"
            if key not in self._done.registered:
                self._done.registered[key] = register_in_mlflow(self._job, self._record, self._whole_model)
            self._result.registered_version = self._done.registered[key]
            self._save()
        return self._finish(unreached)

    def _finish(self, unreached: list[str]) -> Outcome:
        self._warnings += delete_old_runs(self._folder)
        result = self._result if self._job.spec.evaluates else self._result.model_copy(update={"scores": None})
        return Outcome(kind="Succeeded", result=result, unreached_trackers=unreached, warnings=self._warnings)

    def _evaluate(self) -> str | None:
        """Scores the run and decides its gate. Returns the name of the run that it was compared with."""
        with self._unchecked_if_the_alias_moves():
            verdict = evaluate(self._folder, self._record, self._result, self._channel.beat)
        self._result.scores, self._result.gate = verdict.scores, verdict.gate
        if loss := next(
            (each for each in verdict.scores if each.metric == EVAL_LOSS), None
        ):  # so that it has one value
            self._result.eval_loss, self._result.base_eval_loss = loss.tuned, loss.base
        self._warnings += one_for_each_reason(verdict.warnings)
        self._save()
        update_cards(self._folder, self._result)
        return verdict.compared_run

    def _point_alias(self, name: str, compared_with: str | None) -> None:
        with self._unchecked_if_the_alias_moves():
            self._warnings += point_alias(self._folder, name, compared_with)
        self._done.publishers[name] = self._job.holder.owner
        self._save()

    @contextmanager
    def _unchecked_if_the_alias_moves(self) -> Iterator[None]:
        """Resets the gate if the alias has moved, since a comparison with its former run no longer counts."""
        try:
            yield
        except JobError as error:
            if error.reason == Reason.ALIAS_MOVED:
                self._result.gate = gate_before_scoring(self._job.spec, self._result.ruin)
                self._save()
                update_cards(self._folder, self._result)
            raise

    def _ensure_loadable(self) -> None:
        """Nothing may lead to a model that cannot be loaded. One that was merged can be merged again."""
        folder = self._folder
        if self._has_whole_model() and not damage_to(folder, "model"):
            return
        if damage := damage_to(folder, folder.delivery):
            raise self._damaged(damage)
        if self._job.spec.output.merge or self._has_whole_model():
            self._merge()
        elif self._job.spec.lora:
            self._warnings += merge_for_servers(folder, self._record, self._result, self._channel.beat)
            self._save()

    def _damaged(self, damage: str) -> JobError:
        return JobError(
            Reason.RUN_FOLDER_DAMAGED,
            f"output.uri: in {self._folder.uri}, {damage}, so nothing was published. If its last checkpoint is gone "
            "too, change trigger to train again.",
        )

    def _has_whole_model(self) -> bool:
        return self._result.kind == ResultKind.MODEL

    def _merge(self) -> None:
        store_merged(self._folder, self._record, self._result, self._channel.beat)
        self._result.uri, self._result.also_merged = join_uri(self._folder.uri, "model"), None
        self._save()

    @contextmanager
    def _whole_model(self) -> Iterator[Path]:
        """A registry serves whole models, so an adapter is merged for it even if the run folder keeps none."""
        if self._has_whole_model() or self._result.also_merged:
            yield self._folder.fetch("model")
            return
        from finetune_trainer.publishing.merge import merge_adapter

        merged = Path(self._job.scratch_dir) / "merged"
        for _ in merge_adapter(self._job, self._record, self._result, self._folder.fetch("adapter"), merged):
            self._channel.beat()
        yield merged
        shutil.rmtree(merged)

    def _update_tracker(self, name: str) -> bool:
        """A tracker that is down does not fail a job, since metrics.jsonl has all that it missed."""
        try:
            tracker = trackers_of(self._job.spec)[name](self._job, self._record)
            tracker.send(read_metrics(self._folder))
            if self._result.scores:
                tracker.send_scores(scores_of(self._result), self._result.steps)
            tracker.finish("FINISHED")
        except Exception as error:
            logger.warning(f"{name} cannot be reached: {error}")
            return False
        if isinstance(tracker, MlflowRun):
            self._result.mlflow_run_id = tracker.id
            self._save()
        return True

    def _save(self) -> None:
        self._folder.write(PUBLISHED, self._done)
        earlier = [each for each in self._folder.result_warnings() if each.reason not in OF_PUBLISHING]
        self._folder.write_result(self._result, one_for_each_reason([*earlier, *self._warnings]))
