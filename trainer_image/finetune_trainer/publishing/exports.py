"""Makes output.exports: each is asked the held-out rows as a server would be, and delivered if it passes the gate."""

import logging
from collections.abc import Callable
from contextlib import ExitStack

from finetune_api.spec.exports import QUANTIZATIONS, USUAL_QUANTIZATION, Export, export_folder, export_name
from finetune_api.spec.uris import join_uri
from finetune_api.status.reports import ExportResult
from finetune_trainer.export.gguf import GGUF_FILE
from finetune_trainer.export.programs import LLAMA_CPP_BUILD
from finetune_trainer.publishing.gguf_files import GgufFiles, WholeModel
from finetune_trainer.run.deliveries import damage_to
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import RunRecord
from finetune_trainer.scoring.export_scores import rules_on_answers, score_export
from finetune_trainer.scoring.run_scores import Scoring

logger = logging.getLogger(__name__)


def make_exports(
    folder: RunFolder, record: RunRecord, scoring: Scoring | None, whole_model: WholeModel, beat: Callable[[], None]
) -> tuple[list[ExportResult], list[str]]:
    """Returns every file that was tried, and what fails the gate. Answers and delivered files outlast the pod."""
    spec, tried, failures = folder.job.spec, dict[str, tuple[ExportResult, list[str]]](), list[str]()
    with ExitStack() as resources:
        files = GgufFiles(folder, record, whole_model, resources, beat)
        for export in spec.output.exports:
            for quantization in _candidates(export, has_rules=bool(rules_on_answers(spec))):
                if quantization not in tried:
                    tried[quantization] = _try(folder, files, scoring, export, quantization, beat)
                if tried[quantization][0].passed:
                    break
            else:
                failures += [each for each in tried[quantization][1] if each not in failures]
    return [result for result, _ in tried.values()], failures


def _candidates(export: Export, *, has_rules: bool) -> tuple[str, ...]:
    if export.quantization != "auto":
        return (export.quantization,)
    return tuple(QUANTIZATIONS) if has_rules else (USUAL_QUANTIZATION,)


def _try(
    folder: RunFolder,
    files: GgufFiles,
    scoring: Scoring | None,
    export: Export,
    quantization: str,
    beat: Callable[[], None],
) -> tuple[ExportResult, list[str]]:
    name, failures = export_name(export.format, quantization), list[str]()
    result = ExportResult(format=export.format, quantization=quantization, passed=True)
    stores = scoring.stores_with_scorers if scoring else []
    if scoring and stores:
        model = scoring.comparison.tuned.model_copy(update={"export": f"{name}-b{LLAMA_CPP_BUILD}"})
        answers = [store.read(model) for store in stores]
        for store, given in zip(stores, answers, strict=True):
            if store.unanswered(given):
                files.answer(quantization, model, store, given)
        result.scores, failures = score_export(scoring, answers, beat)
    if failures:
        logger.warning(f"{name} does not pass the gate. {' '.join(failures)}")
        return result.model_copy(update={"passed": False}), [f"As {name}: {each}" for each in failures]
    place = export_folder(name)
    if damage_to(folder, place):
        if not stores:
            files.try_out(quantization)
        files.deliver(quantization, place)
    result.uri, result.bytes = join_uri(folder.uri, place), folder.store.files(place)[GGUF_FILE].size
    return result, []
