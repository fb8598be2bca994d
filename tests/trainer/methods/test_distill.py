"""Distillation: its losses beside those of TRL's own trainer, its layouts, and the teachers that it refuses."""

import pytest
import torch
from trl.kernels.chunked_divergence import ChunkedDivergenceFunction

from finetune_api.reasons import JobError
from finetune_trainer.methods.distill.divergence import summed_divergence
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question, parse_questions
from tests.support import evaluating, preferences
from tests.support.evaluating import answer, complete, job_named, plain_answers, rows_of, scorers_of, scores_of
from tests.support.local_runs import finish, start
from tests.support.preferences import GRPO, build_teacher, distill_with_plain_trl, write_inputs
from tests.support.run_folders import losses, metrics
from tests.support.tiny_model import build_model, build_tokenizer, pairs, write_jsonl

DISTILL = preferences.DISTILL | {"evaluation": None}
TRAINING = {"globalBatchSize": 5, "maxSteps": 4, "learningRate": 0.004}
# Only the likeliest token is sampled, so that every layout learns from the same completions.
GREEDY = {"globalBatchSize": 8, "extraArgs": {"top_k": 1}}


@pytest.fixture(autouse=True)
def _inputs(here):
    write_inputs(here)
    build_teacher(here)


def norms(folder):
    return {line["step"]: line["gradNorm"] for line in metrics(folder) if "gradNorm" in line}


@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_the_divergence_and_its_gradient_are_trls(beta):
    torch.manual_seed(0)
    student, teacher, head = torch.randn(150, 20, requires_grad=True), torch.randn(150, 20), torch.eye(20)
    of_trl = ChunkedDivergenceFunction.apply(student, head, None, teacher, head, None, beta, 0.7)[0].sum()
    ours = summed_divergence(student, teacher, beta, 0.7)
    torch.testing.assert_close(ours, of_trl)
    torch.testing.assert_close(*(torch.autograd.grad(each, student) for each in (ours, of_trl)))


def test_it_has_plain_trls_losses_in_any_micro_batches_and_resumes_to_the_same(ranks, here):
    def job(name):
        rows = DISTILL | {"dataset": GRPO["dataset"] | {"template": "plain"}}
        return job_named(name, **rows, training=TRAINING, reporting={"everySteps": 1}, compute={"microBatchSize": 2})

    result = complete(ranks, job("whole")).result
    of_trl, their_norms = distill_with_plain_trl(here / "model", here / "teacher", TRAINING, here / "trl", beta=0)
    assert losses(here / "runs/whole") == pytest.approx(of_trl, abs=1e-4)
    assert norms(here / "runs/whole") == pytest.approx(their_norms, rel=1e-3)
    assert result.eval_loss < result.base_eval_loss
    assert "Distilled from" in (here / "runs/whole/model/README.md").read_text()

    ranks(job("stopped"), STOP_AFTER_STEP="1")
    assert max(losses(here / "runs/stopped")) < 4
    ranks(job("stopped"))
    assert losses(here / "runs/stopped") == losses(here / "runs/whole")


def test_the_teacher_is_scored_by_its_own_answers_and_the_gate_can_name_it(ranks, here):
    """The held-out rows expect what the teacher says under plain transformers."""
    answer(ranks, job_named("large", model={"uri": "./teacher"}, training={"maxSteps": 40}, evaluation=None))
    teacher, asked = "./runs/large/model", [row["prompt"] for row in pairs(12, seed=7)]
    theirs = plain_answers(teacher, asked, 12)
    write_jsonl(here / "said.jsonl", [{"prompt": a, "completion": b} for a, b in zip(asked, theirs, strict=True)])
    job = job_named(
        "run",
        method="distill",
        distill={"teacher": {"uri": teacher}, "maxCompletionLength": 12},
        dataset={"uri": "./prompts.jsonl", "eval": {"uri": "./said.jsonl", "overlap": "keep"}},
        training={"maxSteps": 2, "learningRate": 1e-4},
        evaluation={"gate": [{"metric": "exactMatch", "noWorseThan": "teacher", "tolerance": 0.02}]},
    )
    outcome = complete(ranks, job)
    assert [row["teacher"] for row in rows_of("run")] == theirs
    assert (scores_of(outcome)["exactMatch"].teacher, outcome.result.gate.passed) == (1, False)
    assert "the teacher" in outcome.result.gate.failures[0]


@pytest.mark.long
@pytest.mark.parametrize("tuning", [{}, {"lora": {}}], ids=["full", "lora"])
def test_on_the_same_samples_each_layout_has_the_same_losses_though_a_rank_has_no_row(here, tuning):
    """An epoch's second step has one row, and the teacher's vocabulary is padded."""
    build_teacher(here, vocab_size=len(build_tokenizer()) + 7)
    rows = GRPO["dataset"] | {"split": "train[:9]", "systemPrompt": "one two three " * 8}
    settings = DISTILL | tuning | {"dataset": rows, "training": TRAINING | GREEDY}
    wanted = finish(start(here, "alone", **settings))
    for stage in (0, 2, 3):
        layout = {"compute": {"devicesPerNode": 2, "microBatchSize": 3}, "deepspeed": {"stage": stage}}
        found = finish(start(here, f"stage-{stage}", **settings, **layout))
        assert losses(here / f"runs/stage-{stage}") == pytest.approx(losses(here / "runs/alone"), abs=1e-4)
        assert found["evalLoss"] == pytest.approx(wanted["evalLoss"], abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"tokenizer": {"addTokens": ["<new>"]}},
            "distill.teacher.uri: .* another vocabulary.*'<new>', which is absent",
        ),
        ({"distill": {"teacher": {"uri": "./model"}, "maxCompletionLength": 6}}, "has nothing to teach"),
        ({"distill": {"teacher": {"uri": "./short"}, "maxCompletionLength": 6}}, "takes 8 tokens, and a prompt"),
        ({"distill": {"teacher": {"uri": "./odd"}, "maxCompletionLength": 6}}, "^distill.teacher.uri: .* no causal"),
        ({"distill": {"teacher": {"uri": "./teacher"}}}, "distill.maxCompletionLength is 256, but"),
        ({"lora": {"targetModules": ["q_proj", "lm_head"]}}, "lm_head"),
    ],
)
def test_prepare_refuses_a_teacher_that_cannot_teach(prepare, here, changes, message):
    build_model(here / "short", max_position_embeddings=8)
    (build_model(here / "odd") / "config.json").write_text('{"model_type": "unheard-of"}')
    with pytest.raises(JobError, match=message):
        prepare(**DISTILL | changes)


def test_a_run_with_a_checkpoint_refuses_a_teacher_that_was_replaced(ranks, here):
    job = job_named("job", **DISTILL, training=TRAINING)
    ranks(job, STOP_AFTER_STEP="1")
    build_teacher(here, hidden_size=64)
    with pytest.raises(JobError, match=r"distill.teacher.uri: the files of .* have changed"):
        ranks(job)


@pytest.mark.parametrize("blank", ["", " ", None])
def test_rows_with_an_answer_are_held_out_first_and_no_other_is_scored(here, blank):
    rows = [row | ({"completion": blank} if number % 5 else {}) for number, row in enumerate(pairs(80))]
    write_jsonl(here / "mixed.jsonl", rows)
    job = job_named("run", **DISTILL | {"dataset": {"uri": "./mixed.jsonl", "eval": {"uri": None, "rows": 10}}})
    evaluating.prepare(job)
    held_out = parse_questions((here / "runs/run/prepared/questions.jsonl").read_bytes())
    assert sum(each.has_an_answer for each in held_out) >= 9
    unanswered = Question(prompt="?", expected=blank and blank.strip())
    assert scorers_of({"scorers": [{"type": "exactMatch"}]}).score_built_in(unanswered, Answer(text="")) == {}
