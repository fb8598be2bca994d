"""Tries a job's evaluation on its held-out rows, so that a mistake in it shows before hours of training."""

from finetune_api.reasons import JobError, Reason
from finetune_trainer.run.alias_history import has_had_its_turn
from finetune_trainer.run.answers import AnswerBook, Answers, delivered_as
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.questions import Question, read_questions
from finetune_trainer.run.records import RunRecord
from finetune_trainer.scoring.scorers import Scorers


def check_evaluation(folder: RunFolder, record: RunRecord, scorers: Scorers, *, tries_the_judge: bool) -> None:
    questions = read_questions(folder) or []
    scorers.check(questions, tries_the_judge=tries_the_judge)
    if scorers.reads_calls:
        _check_calls(folder, record, next(each for each in questions if each.expected_calls))
    scorers.keep_in(folder)


def has_more_to_answer(folder: RunFolder, record: RunRecord) -> bool:
    book = AnswerBook(folder, record, read_questions(folder) or [])
    rival = book.rival()
    if rival and book.read(rival).problem and not has_had_its_turn(folder):  # it may have been mended
        book.write(rival, Answers())
    return not all(book.is_complete(book.read(each)) for each in (book.base, book.tuned, rival) if each)


def _check_calls(folder: RunFolder, record: RunRecord, question: Question) -> None:
    """A model whose calls cannot be read would score 0, however right it is."""
    from transformers import AutoTokenizer

    from finetune_trainer.generation.asking import Asker

    spec, result = folder.job.spec, folder.result()
    is_prepared = result is None or folder.store.entries("prepared/tokenizer")
    source = folder.fetch("prepared/tokenizer" if is_prepared or not result else delivered_as(result))
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=spec.model.trust_remote_code)
    if not Asker(tokenizer, spec.dataset, record.tokenizer.stop_ids).reads_the_calls_of(question):
        raise JobError(
            Reason.INVALID_SCORER,
            f"evaluation.scorers: toolCalls cannot read calls as the chat template of {spec.model.uri} writes them. "
            "Score them with a function, or take another template with tokenizer.chatTemplateFrom.",
        )
