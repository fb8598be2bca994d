"""The base, the tuned model and the alias's run answer the held-out rows, as plain `generate` would."""

import json
import shutil
from pathlib import Path

import pytest

from finetune_api.reasons import JobError
from finetune_api.status.plan import Hardware
from finetune_trainer.report.run_report import run_report
from finetune_trainer.run.folder import RunFolder
from tests.support.evaluating import answer, complete, job_named, plain_answers, prepare, publish, rows_of, scores_of
from tests.support.forked_ranks import outcome_of
from tests.support.tiny_model import build_tokenizer, pairs, write_jsonl

TWO = {"compute": {"devicesPerNode": 2}}
ZERO_3 = TWO | {"deepspeed": {"stage": 3}}
TOO_SMALL = Hardware(device_bytes=1)  # so that the weights stay split, and each row is a batch
SHORT = {"maxNewTokens": 12}


@pytest.mark.parametrize(
    ("changes", "hardware"),
    [
        pytest.param({}, None, id="full"),
        pytest.param({"lora": {}} | TWO, None, id="lora-on-two"),
        pytest.param({"lora": {}} | ZERO_3, TOO_SMALL, id="lora-split"),
        pytest.param(ZERO_3, TOO_SMALL, id="full-split", marks=pytest.mark.long),
        pytest.param(ZERO_3, None, id="full-zero-3", marks=pytest.mark.long),
    ],
)
def test_the_answers_are_those_of_plain_generate(here, ranks, changes, hardware):
    job = job_named("run", evaluation=SHORT, dataset={"systemPrompt": "say"}, **changes)
    outcome = complete(ranks, job, hardware=hardware)
    rows, held_out = rows_of("run"), pairs(7, seed=1)
    assert [(row["prompt"], row["expected"]) for row in rows] == [tuple(row.values()) for row in held_out]
    prompts = [row["prompt"] for row in rows]
    tuned = ("model", "runs/run/adapter") if job.spec.lora else ("runs/run/model", None)
    assert [row["base"] for row in rows] == plain_answers("model", prompts, 12, system="say")
    assert [row["tuned"] for row in rows] == plain_answers(tuned[0], prompts, 12, tuned[1], system="say")
    assert [row["tuned"] for row in rows] != [row["base"] for row in rows]
    loss = scores_of(outcome)["evalLoss"]
    assert (loss.tuned, loss.base) == pytest.approx((outcome.result.eval_loss, outcome.result.base_eval_loss), abs=1e-4)
    assert loss.low < loss.tuned < loss.high


def test_padding_takes_no_part_in_a_repetition_penalty(here, ranks):
    settings = json.loads(Path("model/generation_config.json").read_text())
    Path("model/generation_config.json").write_text(json.dumps(settings | {"repetition_penalty": 3.0}))
    complete(ranks, job_named("run", evaluation=SHORT))
    rows = rows_of("run")
    assert [row["tuned"] for row in rows] == plain_answers("runs/run/model", [row["prompt"] for row in rows], 12)


def test_a_stop_token_that_only_the_generation_config_names_is_no_part_of_an_answer(here, ranks):
    """As Llama 3's <|eom_id|> is."""
    tokenizer = build_tokenizer()
    tokenizer.add_special_tokens({"extra_special_tokens": ["~"]})
    tokenizer.save_pretrained("model")
    stop = tokenizer.convert_tokens_to_ids("~")
    Path("model/generation_config.json").write_text(json.dumps({"eos_token_id": [stop], "forced_eos_token_id": stop}))
    complete(ranks, job_named("run", evaluation=SHORT))
    answers = json.loads(next(Path("runs/run/evaluation").glob("base-*.json")).read_text())["answers"].values()
    assert any(each["ids"][-1] == stop for each in answers)
    assert [each["text"] for each in answers if "~" in each["text"]] == []


def test_a_stopped_evaluation_keeps_its_answers_and_goes_on(here, ranks):
    from finetune_trainer.run.answers import Answers

    job = job_named("run", evaluation=SHORT)
    ranks(job)
    channel = ranks(job, program="evaluation", hardware=TOO_SMALL, STOP_AFTER_ANSWERS="3")
    assert outcome_of(channel).kind == "Stopped"
    assert (channel.report().progress.answers, channel.report().progress.total_answers) == (3, 21)
    (path,) = Path("runs/run/evaluation").glob("tuned-*")
    kept = Answers.model_validate_json(path.read_bytes())
    assert len(kept.answers) == 3
    for each in kept.answers.values():
        each.text = "kept"
    path.write_text(kept.model_dump_json())

    assert answer(ranks, job) == ["evaluation"]
    publish(job)
    assert [row["tuned"] for row in rows_of("run")].count("kept") == 3


def test_a_finished_run_is_evaluated_again_with_only_the_work_that_the_edit_needs(here, ranks):
    held_out = {"eval": {"uri": None, "rows": 6}}
    assert answer(ranks, job_named("run", dataset=held_out, evaluation=None)) == ["training"]
    weights = Path("runs/run/model/model.safetensors").stat().st_mtime_ns
    Path("train.jsonl").unlink()

    def edited(**evaluation):
        job = job_named("run", dataset=held_out, evaluation=SHORT | evaluation)
        return answer(ranks, job), publish(job).result

    assert edited(rows=3)[0] == ["evaluation"]
    first = rows_of("run")
    programs, result = edited(rows=3, gate=[{"metric": "evalLoss", "atMost": 0.001}])
    assert (programs, result.gate.passed) == ([], False)
    assert "It failed its gate" in Path("runs/run/model/README.md").read_text()
    programs, result = edited(rows=6, gate=[{"metric": "evalLoss", "noWorseThan": "base"}])
    assert (programs, result.gate.passed) == (["evaluation"], True)
    assert len(rows_of("run")) == 6
    assert all(row in rows_of("run") for row in first)
    card = Path("runs/run/model/README.md").read_text()
    assert (card.count("## Scores"), "failed its gate" in card, "| exactMatch |" in card) == (1, False, True)
    assert Path("runs/run/model/model.safetensors").stat().st_mtime_ns == weights


def test_a_new_sample_is_answered_as_if_it_had_been_there_from_the_start(here, ranks):
    def job(run, *prompts):
        return job_named(run, lora={}, evaluation=None, output={"samples": [{"prompt": each} for each in prompts]})

    answer(ranks, job("both", "say cat", "say red"))
    answer(ranks, job("late", "say red"))
    assert answer(ranks, job("late", "say cat", "say red")) == ["evaluation"]
    assert prepare(job("late", "say cat", "say red")).result.samples == RunFolder(job("both")).result().samples


def test_a_run_that_kept_no_questions_has_its_rows_read_again_if_they_are_the_same(here, ranks):
    answer(ranks, job_named("run", evaluation=None))
    kept = Path("runs/run/prepared/questions.jsonl")
    questions, record = kept.read_bytes(), json.loads(Path("runs/run/run.json").read_text())
    del record["preparedFiles"]
    Path("runs/run/run.json").write_text(json.dumps(record))
    kept.unlink()
    assert prepare(job_named("run")).is_trained
    assert kept.read_bytes() == questions

    kept.unlink()
    write_jsonl(Path("eval.jsonl"), pairs(7, seed=2))
    with pytest.raises(JobError, match="dataset no longer gives the same rows"):
        prepare(job_named("run"))


def test_the_alias_answers_with_its_own_model_and_system_prompt(here, ranks):
    output = {"alias": "latest"}
    complete(ranks, job_named("old", output=output, dataset={"systemPrompt": "blue"}, lora={}, evaluation=None))
    outcome = complete(ranks, job_named("new", output=output, evaluation=SHORT))
    rows = rows_of("new")
    expected = plain_answers("model", [row["prompt"] for row in rows], 12, "runs/old/adapter", system="blue")
    assert [row["alias"] for row in rows] == expected
    assert rows[0]["scores"].keys() == {"base", "prompted", "tuned", "alias"}
    assert scores_of(outcome)["evalLoss"].alias > scores_of(outcome)["evalLoss"].tuned


def test_an_alias_that_cannot_answer_fails_only_a_rule_against_it(here, ranks):
    shutil.copytree("model", "other")
    complete(ranks, job_named("old", output={"alias": "latest"}, model={"uri": "./other"}, lora={}, evaluation=None))
    Path("other").rename("away")
    gate = {"gate": [{"metric": "evalLoss", "noWorseThan": "alias"}]}
    job = job_named("new", output={"alias": "latest"}, evaluation=SHORT | gate)
    outcome = complete(ranks, job)
    assert "cannot be compared with the alias. model.uri: ./other is no folder" in outcome.result.gate.failures[0]
    Path("away").rename("other")
    assert complete(ranks, job).result.gate.passed


def test_dpo_expects_the_chosen_answer_and_grpo_the_rows_own(here, ranks):
    rows = [{"prompt": row["prompt"], "chosen": row["completion"], "rejected": "no"} for row in pairs(8)]
    write_jsonl(Path("pairs.jsonl"), rows)
    short = {"maxSteps": 1}
    dataset = {"uri": "./pairs.jsonl", "eval": {"uri": "./pairs.jsonl", "overlap": "keep"}}
    outcome = complete(ranks, job_named("dpo", method="dpo", dataset=dataset, training=short))
    assert [row["expected"] for row in rows_of("dpo")] == [row["chosen"] for row in rows]
    assert scores_of(outcome)["evalLoss"].tuned == outcome.result.eval_loss

    Path("rewards.py").write_text("def short(completions): return [-len(each) for each in completions]")
    grpo = {"rewards": [{"uri": "./rewards.py", "function": "short"}], "numGenerations": 2, "maxCompletionLength": 4}
    complete(ranks, job_named("grpo", method="grpo", grpo=grpo, training=short))
    assert [row["expected"] for row in rows_of("grpo")] == [row["completion"] for row in pairs(7, seed=1)]


def test_a_conversation_is_asked_up_to_its_last_answer_and_the_report_keeps_it_text(here, ranks):
    def chat(question, label):
        turns = ("say red", "red", question, label)
        return {"messages": [{"role": ("user", "assistant")[i % 2], "content": each} for i, each in enumerate(turns)]}

    rows = [chat(f"<script>{n}</script>", "<b>cat" if n % 2 else "dog") for n in range(8)]
    write_jsonl(Path("chats.jsonl"), rows)
    job = job_named(
        "run",
        dataset={"uri": "./chats.jsonl", "eval": {"uri": "./chats.jsonl", "overlap": "keep"}},
        training={"maxSteps": 30},
    )
    complete(ranks, job)
    assert [row["prompt"] for row in rows_of("run")] == [row["messages"][:3] for row in rows]
    page = run_report(RunFolder(job), str).decode()
    assert all(each in page for each in ("<h2>Classes", "<h2>Became right", "&lt;b&gt;cat", "&lt;script&gt;"))
    assert "<script>" not in page


def test_training_stops_early_at_the_same_step_after_a_resume_and_delivers_the_best(here, ranks):
    training = {"maxSteps": 200, "learningRate": 0.02, "earlyStopping": {"patience": 2}}
    job = job_named("run", evaluation=None, training=training, reporting={"evalEverySteps": 5})
    result = outcome_of(ranks(job)).result
    lines = [json.loads(line) for line in Path("runs/run/metrics.jsonl").read_text().splitlines()]
    losses = {line["step"]: line["evalLoss"] for line in lines if "evalLoss" in line}
    assert result.best_step == min(losses, key=losses.get)
    assert result.steps == max(losses) == result.best_step + 10 < 200
    assert result.eval_loss == losses[result.best_step]

    Path("runs/run/result.json").unlink()
    assert outcome_of(ranks(job)).result == result
    assert scores_of(complete(ranks, job_named("run", training=training)))["evalLoss"].tuned == pytest.approx(
        result.eval_loss, abs=1e-4
    )
