"""Makes output.exports: each is asked the held-out rows as a server would be, and delivered if it passes the gate."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from finetune_api.spec import JobSpec
from finetune_api.spec.exports import FP8, GGUF, QUANTIZATIONS, USUAL_QUANTIZATION, Export, export_folder
from finetune_api.spec.uris import join_uri
from finetune_api.status.reports import ExportResult, Result
from finetune_trainer.export.programs import LLAMA_CPP_BUILD
from finetune_trainer.patches.lazy_imports import importing
from finetune_trainer.publishing.gguf_files import GgufFiles, WholeModel
from finetune_trainer.run.answers import Answers
from finetune_trainer.run.comparison import Comparison
from finetune_trainer.run.deliveries import damage_to, weight_bytes
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import RunRecord
from finetune_trainer.scoring.export_scores import rules_on_answers, score_export
from finetune_trainer.scoring.run_scores import Scoring

logger = logging.getLogger(__name__)


def make_exports(
    folder: RunFolder,
    record: RunRecord,
    result: Result,
    scoring: Scoring | None,
    whole_model: WholeModel,
    beat: Callable[[], None],
) -> tuple[list[ExportResult], list[str]]:
    """Returns every file that was tried, and what fails the gate. Answers and delivered files outlast the pod."""
    spec, tried, failures = folder.job.spec, dict[str, tuple[ExportResult, list[str]]](), list[str]()
    scoring = scoring if scoring and scoring.comparison.stores_with_scorers else None
    with ExitStack() as resources:
        trial = _Trial(folder, record, result, scoring, GgufFiles(folder, record, whole_model, resources, beat), beat)
        for export in spec.output.exports:
            for candidate in _candidates(spec, export):
                if candidate.name not in tried:
                    tried[candidate.name] = candidate, trial.run(candidate)
                if tried[candidate.name][0].passed:
                    break
            else:
                failures += [each for each in tried[candidate.name][1] if each not in failures]
    return [export for export, _ in tried.values()], failures


def _candidates(spec: JobSpec, export: Export) -> list[ExportResult]:
    """In the order in which they are tried, until one passes."""
    if export.format == FP8:
        return [ExportResult(format=FP8, passed=False)]
    quantizations: list[str] = [export.quantization]
    if export.quantization == "auto":
        quantizations = list(QUANTIZATIONS) if rules_on_answers(spec) else [USUAL_QUANTIZATION]
    return [ExportResult(format=GGUF, quantization=each, passed=False) for each in quantizations]


@dataclass(frozen=True)
class _Trial:
    folder: RunFolder
    record: RunRecord
    result: Result
    scoring: Scoring | None  # if any set has a scorer
    gguf: GgufFiles
    beat: Callable[[], None]

    def run(self, export: ExportResult) -> list[str]:
        """Fills in `export`, and delivers it unless it fails the gate. Returns those failures."""
        if self.scoring:
            answers = self._answers(export, self.scoring.comparison)
            export.scores, failures = score_export(self.scoring, export.name, answers, self.beat)
            if failures:
                logger.warning(f"{export.name} does not pass the gate. {' '.join(failures)}")
                return [f"As {export.name}: {each}" for each in failures]
        self._deliver(export, place := export_folder(export.name))
        export.passed, export.uri = True, join_uri(self.folder.uri, place)
        export.bytes = weight_bytes(self.folder, place)
        return []

    def _answers(self, export: ExportResult, comparison: Comparison) -> list[Answers]:
        stores = comparison.stores_with_scorers
        if not export.quantization:  # it has answered on the devices
            assert comparison.fp8
            return [store.read(comparison.fp8) for store in stores]
        model = comparison.tuned.model_copy(update={"export": f"{export.name}-b{LLAMA_CPP_BUILD}"})
        answers = [store.read(model) for store in stores]
        for store, given in zip(stores, answers, strict=True):
            if store.unanswered(given):
                self.gguf.answer(export.quantization, model, store, given)
        return answers

    def _deliver(self, export: ExportResult, place: str) -> None:
        if not export.quantization:
            with importing():
                from finetune_trainer.export.fp8_folder import deliver_fp8

            deliver_fp8(self.folder, self.record, self.result, self.beat)
        elif damage_to(self.folder, place):
            if not self.scoring:
                self.gguf.try_out(export.quantization)
            self.gguf.deliver(export.quantization, place)
