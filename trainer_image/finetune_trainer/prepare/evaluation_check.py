"""Tries a job's evaluation before hours of training, and brings a finished run into line with an edited one."""

from finetune_api.reasons import JobError, Reason
from finetune_api.spec.exports import GGUF
from finetune_api.status.reports import Result
from finetune_api.status.warnings import OF_PUBLISHING
from finetune_trainer.export.card_scores import update_cards
from finetune_trainer.run.alias_history import was_published
from finetune_trainer.run.answers import Answers
from finetune_trainer.run.comparison import Comparison, is_scored_as_it_stands
from finetune_trainer.run.folder import REPORT, RunFolder
from finetune_trainer.run.gate_state import mark_judged, stored_gate
from finetune_trainer.run.questions import Question
from finetune_trainer.run.records import RunRecord
from finetune_trainer.scoring.classes import classes_for
from finetune_trainer.scoring.gate import gate_before_scoring
from finetune_trainer.scoring.scorers import ScorerCode, Scorers
from finetune_trainer.scoring.served_answers import why_not_for_a_server


def check_evaluation(folder: RunFolder, record: RunRecord, code: ScorerCode, *, tries_the_judge: bool) -> None:
    comparison = Comparison(folder, record)
    for rows in (store.rows for store in comparison.stores):
        scorers = Scorers(folder.job.spec, rows.suite, code)
        scorers.check(rows.questions, classes_for(rows, comparison.task), tries_the_judge=tries_the_judge)
        if folder.job.spec.exports(GGUF) and (cause := why_not_for_a_server(rows.questions)):
            message = f"output.exports: {cause}, so llama.cpp cannot be asked it. Remove such rows, or the export."
            raise JobError(Reason.INVALID_DATASET, message)
        if scorers.reads_calls:
            _check_calls(folder, record, next(each for each in rows.questions if each.expected_calls))
    _check_prompted(comparison, record)
    code.keep_in(folder)


def has_more_to_answer(folder: RunFolder, record: RunRecord) -> bool:
    comparison = Comparison(folder, record)
    alias = comparison.compared_model()
    for store in comparison.stores:
        if alias and store.read(alias).problem and not was_published(folder):  # it may have been mended
            store.write(alias, Answers())
    return not all(map(comparison.is_complete, comparison.models_on_devices(alias).values()))


def _check_prompted(comparison: Comparison, record: RunRecord) -> None:
    evaluation = comparison.folder.job.spec.evaluation
    for index, rule in enumerate(evaluation.rules if evaluation and not comparison.prompted else []):
        if "prompted" in rule.baselines.values():
            cause = "its rows have images, or no answers" if record.has_task else "an earlier release prepared it"
            raise JobError(
                Reason.INVALID_SCORER,
                f"evaluation.gate[{index}] compares with prompted, and this run has no examples to show a model, since "
                f"{cause}. Compare with base.",
            )


def _check_calls(folder: RunFolder, record: RunRecord, question: Question) -> None:
    """A model whose calls cannot be read would score 0, however right it is."""
    from transformers import AutoTokenizer

    from finetune_trainer.generation.answers import AnswerParser
    from finetune_trainer.generation.prompts import PromptTokenizer

    spec, result = folder.job.spec, folder.result()
    is_prepared = result is None or folder.store.entries("prepared/tokenizer")
    source = folder.fetch("prepared/tokenizer" if is_prepared or not result else result.kind)
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=spec.model.trust_remote_code)
    if not AnswerParser(PromptTokenizer(tokenizer, spec.dataset), record.tokenizer.stop_ids).can_parse_calls(question):
        raise JobError(
            Reason.INVALID_SCORER,
            f"evaluation.scorers: toolCalls cannot read calls as the chat template of {spec.model.uri} writes them. "
            "Score them with a function, or take another template with tokenizer.chatTemplateFrom.",
        )


def reset_gate(folder: RunFolder, result: Result) -> None:
    """A stored gate holds only for the evaluation that decided it. Call this before the new one can fail."""
    gate = gate_before_scoring(folder.job.spec, result.ruin)
    if (is_scored_as_it_stands(folder) and result.gate) or stored_gate(folder, result) == result.gate == gate:
        return
    result.gate = gate
    folder.write_result(result, [each for each in folder.result_warnings() if each.reason not in OF_PUBLISHING])
    keep_verdict(folder, result)
    update_cards(folder, result)
    folder.store.remove(REPORT)  # the agent writes a missing one anew


def keep_verdict(folder: RunFolder, result: Result) -> None:
    """Must come before result.json is removed, or a run of an earlier release would be judged as a new one."""
    mark_judged(folder, is_exempt=result.ruin is None)
