"""Does whatever publishing a finished run still lacks. Each step is recorded as it ends, so a retry repeats none."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from finetune_api.reasons import JobError, Reason
from finetune_api.spec.exports import ModelImage, export_folder
from finetune_api.spec.metrics import EVAL_LOSS
from finetune_api.spec.uris import ResultKind, join_uri
from finetune_api.status.reports import MAX_FAILURES, Gate, Outcome
from finetune_api.status.warnings import OF_PUBLISHING, JobWarning, one_for_each_reason
from finetune_trainer.export.card_scores import update_cards
from finetune_trainer.export.hub_push import push_to_hub
from finetune_trainer.export.registry import image_tag, push_image
from finetune_trainer.patches.lazy_imports import importing
from finetune_trainer.publishing.alias import point_alias
from finetune_trainer.publishing.merged_model import merge_for_servers, store_merged
from finetune_trainer.publishing.mlflow_registry import register_in_mlflow
from finetune_trainer.run.alias_history import PUBLISHED
from finetune_trainer.run.deliveries import damage_to
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.gate_state import alias_note, unchecked_gate
from finetune_trainer.run.progress import read_metrics
from finetune_trainer.run.records import Published
from finetune_trainer.run.retention import delete_old_runs
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.scoring.gate import gate_before_scoring
from finetune_trainer.scoring.run_scores import RunScores, evaluate
from finetune_trainer.tracking import trackers_of
from finetune_trainer.tracking.base import scores_of
from finetune_trainer.tracking.mlflow_run import MlflowRun

logger = logging.getLogger(__name__)

_OF_AN_EXPORT = "The model itself passes: remove that export, or name a larger quantization."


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
        self._result.exports = self._result.image = None
        compared_with = self._decide_the_gate()
        if gate := self._result.failed_gate:
            if note := alias_note(self._folder):
                gate.note = f"{_OF_AN_EXPORT} {note}" if gate.note == _OF_AN_EXPORT else note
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
        if output.image:
            self._push_image(output.image)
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

    def _decide_the_gate(self) -> str | None:
        """Scores the run and its exports. Returns the name of the run that it was compared with."""
        spec, result = self._job.spec, self._result
        scored = self._evaluate() if spec.evaluates else None
        gate = scored.gate if scored else result.gate
        if spec.output.exports and (gate is None or gate.passed):
            result.gate = unchecked_gate() if scored else None  # it stands if this pod goes meanwhile
            self._save()
            with importing():
                from finetune_trainer.publishing.exports import make_exports

            scoring, beat = scored.scoring if scored else None, self._channel.beat
            result.exports, failures = make_exports(
                self._folder, self._record, result, scoring, self._whole_model, beat
            )
            gate = Gate(passed=False, failures=failures[:MAX_FAILURES], note=_OF_AN_EXPORT) if failures else gate
        if scored or spec.output.exports:
            result.gate = gate
            self._save()
            update_cards(self._folder, result)
        return scored.compared_run if scored else None

    def _evaluate(self) -> RunScores:
        with self._unchecked_if_the_alias_moves():
            scored = evaluate(self._folder, self._record, self._result, self._channel.beat)
        self._result.scores = scored.scores
        for loss in (each for each in scored.scores if each.metric == EVAL_LOSS):  # so that it has one value
            self._result.eval_loss, self._result.base_eval_loss = loss.tuned, loss.base
        self._warnings += one_for_each_reason(scored.warnings)
        return scored

    def _push_image(self, image: ModelImage) -> None:
        export = next((each for each in self._result.kept_exports if each.format == image.of), None)
        content = export.name if export else image.of
        if (push := f"{image.repository} {content} image") not in self._done.pushed:
            name, tag = export_folder(content) if export else content, image_tag(self._job.run_name, content)
            with self._whole_model() if name == "model" else nullcontext(self._folder.fetch(name)) as files:
                self._done.pushed[push] = push_image(self._job, files, tag, self._channel.beat)
        self._result.image = self._done.pushed[push]
        self._save()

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
        """An adapter is merged for whatever needs a whole model, even if the run folder keeps none."""
        if (self._has_whole_model() or self._result.also_merged) and not damage_to(self._folder, "model"):
            yield self._folder.fetch("model")
            return
        if damage := damage_to(self._folder, self._folder.delivery):
            raise self._damaged(damage)
        from finetune_trainer.export.merging.merge import merge_adapter

        merged = Path(self._job.scratch_dir) / "merged"
        shutil.rmtree(merged, ignore_errors=True)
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
