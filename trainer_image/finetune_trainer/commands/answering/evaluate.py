"""Scores a model on the rows of a file, as a job's evaluation would."""

import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

from finetune_api.protocol.replies import Evaluated, OutputLines
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.spec.dataset import Eval
from finetune_api.spec.evaluation import Evaluation
from finetune_api.status.warnings import WarningReason
from finetune_trainer.commands.answering.models import LoadedModel, ServedModel, trusts_code
from finetune_trainer.commands.answering.predict import read_questions, send_lines
from finetune_trainer.commands.answering.session import Session
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.example_reader import ExampleReader
from finetune_trainer.overlap.copies import Groups
from finetune_trainer.overlap.fingerprints import FingerprintWriter
from finetune_trainer.prepare.held_out_sets import write_set
from finetune_trainer.run.answers import Answer, Answers, usual_token_limit
from finetune_trainer.run.folder import Output
from finetune_trainer.run.held_out import HeldOut, read_set
from finetune_trainer.run.questions import PROMPTS_FILE, Question, RowGroups
from finetune_trainer.run.task import Task, read_task
from finetune_trainer.scoring.built_in import NO_JSON, json_in
from finetune_trainer.scoring.classes import classes_for
from finetune_trainer.scoring.scorers import SETTINGS, ScorerCode, Scorers, Settings
from finetune_trainer.scoring.served_answers import Keep
from finetune_trainer.scoring.set_scores import SetScores

_SERVED_NEW_TOKENS = 4096  # a served model may reason before it answers


def evaluate(session: Session) -> None:
    request, folder = session.request, session.scratch / "rows"
    if session.run and (grpo := session.job.spec.grpo) and grpo.tools:
        message = "This run calls grpo.tools, which the command does not run. Add its rows to the job's dataset.eval."
        raise JobError(Reason.INVALID_SPEC, message)
    folder.mkdir()
    rows = _as_the_runs_own(session, folder) if session.run else _by_their_columns(session, folder)
    evaluation, code = _evaluation(session, rows.questions)
    spec, task = session.job.spec.model_copy(update={"evaluation": evaluation}), Task()
    if session.run:
        task = read_task(session.run[0])
    scorers, classes = Scorers(spec, "", code), classes_for(rows, task)
    scorers.check(rows.questions, classes, tries_the_judge=True)

    limit = request.max_new_tokens or evaluation.max_new_tokens
    usual = _SERVED_NEW_TOKENS if request.served else spec.sampled_tokens or usual_token_limit(rows.questions)
    models = _answers(session, spec, task, rows.questions, limit or usual, folder)
    scored = SetScores(rows, models, scorers, classes, session.folder_for_verdicts(), lambda: None)
    notes = list(rows.notes)
    if cut := sum(each.is_cut for each in models["tuned"].answers.values()):
        notes.append(f"{cut:,} of the answers were cut at {limit or usual:,} tokens. --max-new-tokens raises that.")
    send_lines(session, scored.lines())
    session.finish()
    session.send(OutputLines(rows=[]))
    session.send(Evaluated(scores=list(scored.scores()), classes=scored.class_tables(), notes=notes))


def _as_the_runs_own(session: Session, folder: Path) -> HeldOut:
    """The rows with the run's tokens, less those that it has trained on."""
    assert session.run
    spec, own = session.job.spec, session.job.spec.dataset.eval
    settings = Eval.model_construct(uri=session.request.file, overlap=own.overlap if own else None)
    model = spec.model.model_copy(update={"trust_remote_code": trusts_code(session)})
    spec = spec.with_dataset(eval=settings, teacher=None).model_copy(update={"model": model, "evaluation": None})
    job = session.job.model_copy(update={"spec": spec})
    warnings = write_set(job, *session.run, [session.source], folder, session.channel(job))
    notes = [each.message for each in warnings if each.reason != WarningReason.UNUSED_COLUMNS]
    return read_set(
        Output(job, str(folder.parent.parent)).run(folder.parent.name), "", folder.name, session.request.rows, notes
    )


def _by_their_columns(session: Session, folder: Path) -> HeldOut:
    """With no run to go by, the rows must have the usual names of columns."""
    questions = [each for _, each in read_questions(session, ExampleReader, None) if each]
    if not questions:
        raise bad(f"{session.source.subject} has no row with a prompt and an answer. Name a file of such rows.")
    writer = FingerprintWriter(folder / PROMPTS_FILE)
    for row, each in enumerate(questions):
        turns = [each.prompt] if isinstance(each.prompt, str) else [str(turn["content"]) for turn in each.prompt]
        writer.add([each.system or "", *turns], turns[0], each.tools)
        each.row = row
    writer.close()
    copies = Groups.of([folder / PROMPTS_FILE]).copies.tolist()
    for each, group in zip(questions, copies, strict=True):
        each.copies = group
    chosen = random.Random(0).sample(questions, min(len(questions), session.request.rows or len(questions)))
    return HeldOut("", folder.name, sorted(chosen, key=lambda each: each.rank), RowGroups(groups=copies, rows=[]), [])


def _evaluation(session: Session, questions: list[Question]) -> tuple[Evaluation, ScorerCode]:
    """The scorers that the command names, or the manifest's, or the run's, or else the one that suits the answers.

    A run's record may come from anywhere, so its functions and its judge are used only through a manifest.
    """
    own, kept = session.job.spec.evaluation, session.run and session.run[0].read(SETTINGS, Settings)
    if own and own.scorers and not session.request.scorers:
        evaluation = own.model_copy(update={"gate": None, "suites": []})
        spec = session.job.spec.model_copy(update={"evaluation": evaluation})
        if session.run and all(uri.startswith("configmap://") for uri in evaluation.code_uris.values()):
            return evaluation, ScorerCode.as_kept(session.run[0], evaluation)
        return evaluation, ScorerCode.from_its_sources(session.job.model_copy(update={"spec": spec}))
    types = session.request.scorers or (kept.scorers if kept else []) or [_suitable_scorer(questions)]
    written = {"scorers": [{"type": each} for each in dict.fromkeys(types)] if questions else []}
    evaluation = Evaluation.model_validate(written | {"maxNewTokens": kept.max_new_tokens if kept else None})
    return evaluation, ScorerCode(evaluation, {})


def _suitable_scorer(questions: list[Question]) -> str:
    if any(each.expected_calls for each in questions):
        return "toolCalls"
    values = (json_in(each.expected or "") for each in questions)
    return "json" if all(each is not NO_JSON and isinstance(each, dict | list) for each in values) else "exactMatch"


def _answers(
    session: Session, spec: JobSpec, task: Task, questions: list[Question], new_tokens: int, folder: Path
) -> dict[str, Answers]:
    assert spec.evaluation
    request, prompted = session.request, spec.evaluation.prompted
    has_baselines = not (request.served or request.only_tuned)
    is_prompted = (
        has_baselines and task.has_examples and prompted.examples and not any(each.images for each in questions)
    )
    names = ["tuned", *["base"] * has_baselines, *["prompted"] * bool(is_prompted)]
    session.total = len(names) * len(questions)
    models = {name: Answers(answers=session.kept_answers(name)) for name in names}

    def ask(name: str, answer: Callable[[list[Question], int, Keep], None]) -> None:
        def keep(new: dict[int, Answer]) -> None:
            session.keep(name, new)
            models[name].answers |= new

        answer([each for each in questions if each.rank not in models[name].answers], new_tokens, keep)

    if request.served:
        ask("tuned", ServedModel(session).answer)
        return models
    for name in names[:2]:
        model = LoadedModel(session, folder, base=name == "base")
        ask(name, model.answer)
        if name == "base" and is_prompted:
            ask("prompted", partial(model.answer, prompted=prompted))
        models[name].losses = model.losses() if spec.method_traits.has_own_loss else None
        del model  # before the next one loads
    return models
