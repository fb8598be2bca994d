"""The prompted model, suites, rows that another run has trained on, corrected rows, and the suspects."""

import json
import shutil
from pathlib import Path

import pytest

from finetune_api.reasons import JobError
from finetune_trainer.report.run_report import run_report
from finetune_trainer.run.folder import RunFolder
from tests.support import local_runs
from tests.support.evaluating import answer, complete, job_named, plain_answers, prepare, publish, rows_of, scores_of
from tests.support.released import job_of_the_second_release
from tests.support.ticket_rows import tickets, write_csv
from tests.support.tiny_model import write_jsonl

SHORT = {"maxNewTokens": 4}
AGAINST_THE_ALIAS = {"gate": [{"metric": "exactMatch", "noWorseThan": "alias", "tolerance": 1}]} | SHORT


def on_tickets(run, file="tickets.csv", held_out=None, **changes):
    rows = {"uri": f"./{file}", "eval": {"uri": None} | (held_out or {"fraction": 0.3})}
    return job_named(run, dataset=rows, **{"evaluation": SHORT} | changes)


def page_of(job):
    return run_report(RunFolder(job), str).decode()


def test_the_prompted_model_is_the_base_with_the_labels_and_an_example_of_each(here, ranks):
    config = json.loads(Path("model/config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | {"max_position_embeddings": 1024}))
    write_csv(here / "tickets.csv", tickets(60))
    job = on_tickets("run", evaluation=SHORT | {"prompted": {"examples": 4, "systemPrompt": "Route it."}})
    scores = scores_of(complete(ranks, job))
    assert [name for name, each in scores.items() if each.prompted is not None] == [
        "exactMatch",
        "macroF1/exactMatch",
        "minRecall/exactMatch",
    ]
    from finetune_trainer.evaluation.few_shot import choose_examples
    from finetune_trainer.run.held_out import SAMPLE, read_set
    from finetune_trainer.run.task import read_task

    folder = RunFolder(job)
    examples = choose_examples(read_set(folder, "", SAMPLE, None).questions, read_task(folder).classes, 4)
    assert sorted(each.expected for each in examples) == ["billing", "legal", "login", "shipping"]
    shown = [
        {"role": role, "content": text}
        for each in examples
        for role, text in (("user", each.prompt), ("assistant", each.expected))
    ]
    rows, system = rows_of("run")[:5], "Route it.\n\nAnswer with only one of: billing, legal, login, shipping."
    prompts = [[*shown, {"role": "user", "content": row["prompt"]}] for row in rows]
    assert [row["prompted"] for row in rows] == plain_answers("model", prompts, 4, system=system)

    off = on_tickets("run", evaluation=SHORT | {"prompted": {"examples": 0}})
    assert answer(ranks, off) == []
    assert scores_of(publish(off))["exactMatch"].prompted is None


def test_an_alias_is_scored_only_on_rows_that_it_has_not_trained_on(here, ranks):
    write_csv(here / "tickets.csv", tickets(40))
    write_csv(here / "later.csv", tickets(80))
    output = {"alias": "latest"}
    complete(ranks, job_named("first", dataset={"uri": "./tickets.csv", "eval": None}, evaluation=None, output=output))
    job = on_tickets("second", "later.csv", evaluation=AGAINST_THE_ALIAS, output=output)
    outcome = complete(ranks, job)
    rows, known = rows_of("second"), {each["prompt"] for each in tickets(40)}
    assert [row["alias"] is None for row in rows] == [row["prompt"] in known for row in rows]
    new = sum(row["prompt"] not in known for row in rows)
    assert 10 <= new < len(rows)
    assert [scores_of(outcome)[each].alias_rows for each in ("exactMatch", "evalLoss")] == [new, new]
    assert outcome.result.gate.passed
    assert f"only on the {new} of {len(rows)} rows that it has not trained on" in page_of(job)

    again = on_tickets("third", training={"seed": 1}, evaluation=AGAINST_THE_ALIAS, output=output)
    shutil.rmtree("runs/second/prepared")
    complete(ranks, again)
    assert "The alias&#39;s training rows are unknown" in page_of(again)


@pytest.mark.long
def test_a_quantized_alias_is_compared_with_a_run_that_needs_no_bitsandbytes(here):
    """Through the command, since each of its processes hides the libraries that it does not need."""
    shared = {"lora": {}, "output": {"alias": "latest"}, "evaluation": SHORT}
    first = local_runs.finish(local_runs.start(here, "first", model={"quantization": "4bit"}, **shared))
    second = local_runs.finish(local_runs.start(here, "second", **shared))
    tuned, alias = (
        next(each[model] for each in result["scores"] if each["metric"] == "evalLoss")
        for result, model in ((first, "tuned"), (second, "alias"))
    )
    assert alias == pytest.approx(tuned, rel=1e-4)


def test_the_rows_of_an_earlier_releases_alias_are_read_from_its_tokens(ranks, tmp_path, monkeypatch):
    old = job_of_the_second_release("worse", tmp_path, monkeypatch)
    Path("output/latest").symlink_to(old.run_name)
    trained = [json.loads(line) for line in Path(old.spec.dataset.uri).read_text().splitlines()]
    write_jsonl(Path("held-out.jsonl"), [*trained, {"prompt": "a question of its own", "completion": "red"}])
    write_csv(Path("tickets.csv"), tickets(20))
    output = {"uri": "./output", "alias": "latest"}
    job = on_tickets("new", held_out={"uri": "./held-out.jsonl"}, evaluation=AGAINST_THE_ALIAS, output=output)
    (failure,) = complete(ranks, job).result.failed_gate.failures
    assert f"trained on all but 1 of the {len(trained) + 1} rows" in failure
    assert "`finetune promote`" in failure


def test_a_run_that_goes_on_from_another_holds_out_none_of_that_ones_rows(here, ranks):
    write_csv(here / "tickets.csv", tickets(40))
    write_csv(here / "later.csv", tickets(80))
    complete(ranks, job_named("first", dataset={"uri": "./tickets.csv", "eval": None}, evaluation=None))
    prepare(on_tickets("second", "later.csv", model={"uri": "./runs/first/model"}))
    held_out = [
        json.loads(line)["prompt"] for line in Path("runs/second/prepared/questions.jsonl").read_text().splitlines()
    ]
    assert len(held_out) > 40
    assert not set(held_out) & {each["prompt"] for each in tickets(40)}

    with pytest.raises(JobError, match=r"has trained on (\d+) of the \1 rows.*Evaluate on new rows"):
        prepare(on_tickets("same", model={"uri": "./runs/first/model"}))
    unscored = prepare(on_tickets("unscored", model={"uri": "./runs/first/model"}, evaluation=None))
    assert "EvalRowsInTraining" in [each.reason for each in unscored.warnings]


def test_a_corrected_held_out_file_is_scored_again_with_no_training(here, ranks):
    write_csv(here / "tickets.csv", [each | {"completion": "red"} for each in tickets(30)])
    held_out = [each | {"completion": "blue"} for each in tickets(10, seed=1)]
    write_csv(here / "held-out.csv", held_out)
    rule = {"gate": [{"metric": "exactMatch", "atLeast": 0.9}]}
    job = on_tickets("run", held_out={"uri": "./held-out.csv"}, evaluation=rule, training={"maxSteps": 30})
    assert complete(ranks, job).result.failed_gate
    weights = Path("runs/run/model/model.safetensors").stat().st_mtime_ns

    write_csv(here / "held-out.csv", [each | {"completion": "red"} for each in held_out])
    assert answer(ranks, job) == ["evaluation"]
    assert RunFolder(job).result().gate.unchecked
    result = publish(job).result
    assert result.gate.passed
    assert result.eval_loss == next(each.tuned for each in result.scores if each.metric == "evalLoss") < 1
    assert Path("runs/run/model/model.safetensors").stat().st_mtime_ns == weights
    assert "Eval loss" not in Path("runs/run/model/README.md").read_text()  # of the earlier rows
    assert (prepare(job).kind, prepare(job).changed_inputs) == ("Succeeded", [])

    write_csv(here / "held-out.csv", held_out)  # the rows that it was prepared with, whose answers are kept
    assert answer(ranks, job) == []
    assert publish(job).result.failed_gate


def test_a_suite_has_its_own_rows_and_metrics_and_can_be_added_to_a_finished_run(here, ranks):
    write_csv(here / "tickets.csv", rows := tickets(30))
    write_csv(here / "general.csv", [{"question": "say cat", "reply": "cat"}, {"question": "say dog", "reply": "dog"}])
    suite = {"name": "general", "dataset": {"uri": "./general.csv", "columns": {"completion": "reply"}}}
    replayed = {"name": "old", "dataset": {"uri": "./mixed.csv"}}
    write_csv(here / "mixed.csv", [*rows[:2], *tickets(12, seed=1)])
    changes = {"dataset": {"uri": "./tickets.csv", "systemPrompt": "Route it."}}
    complete(ranks, job_named("run", evaluation=SHORT, **changes))

    suites = [suite | {"scorers": [{"type": "exactMatch"}]}, replayed]
    gate = [{"metric": "general/evalLoss", "noWorseThan": "base"}]
    job = job_named("run", evaluation=SHORT | {"suites": suites, "gate": gate}, **changes)
    assert answer(ranks, job) == ["evaluation"]
    outcome = publish(job)
    scores = scores_of(outcome)
    assert list(scores) == ["general/evalLoss", "exactMatch", "evalLoss", "general/exactMatch", "old/evalLoss"]
    assert scores["old/evalLoss"].rows == len(tickets(12, seed=1))
    assert outcome.result.gate.passed == (scores["general/evalLoss"].tuned <= scores["general/evalLoss"].base)
    own = [row for row in rows_of("run") if row.get("suite") == "general"]
    assert [row["tuned"] for row in own] == plain_answers("runs/run/model", ["say cat", "say dog"], 4, system="")
    assert "are not scored, since the model has trained on them" in page_of(job)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [{"text": "red cat"}],
            "needs rows with a prompt and an answer, and those of the suite general are plain text",
        ),
        ([{"prompt": "say cat"}], r"suites\[0\].dataset.uri: ./general.jsonl line 1 has the columns"),
        ([{"prompt": "say cat", "completion": ""}], "all 1 rows were dropped: 1 with no answer"),
    ],
)
def test_a_suite_with_no_answers_is_refused_in_prepare(here, rows, message):
    write_jsonl(here / "general.jsonl", rows)
    suite = {"name": "general", "dataset": {"uri": "./general.jsonl"}, "scorers": [{"type": "exactMatch"}]}
    with pytest.raises(JobError, match=message):
        prepare(job_named("run", evaluation={"suites": [suite]}))


def test_wrong_labels_lead_the_suspects_and_the_report_leads_with_the_verdict(here, ranks):
    def team(row):
        return "red" if int(row["thread"][1:]) % 2 else "blue"

    rows = [each | {"prompt": f"{each['prompt']} {team(each)}", "completion": team(each)} for each in tickets(120)]
    sizes = {each["thread"]: sum(row["thread"] == each["thread"] for row in rows) for each in rows}
    in_a_thread = next(index for index, each in enumerate(rows) if sizes[each["thread"]] == 4)
    alone = [index for index, each in enumerate(rows) if sizes[each["thread"]] == 1][:3]
    for index in (in_a_thread, *alone):
        rows[index]["completion"] = {"red": "blue", "blue": "red"}[rows[index]["completion"]]
    write_csv(here / "tickets.csv", rows)
    job = on_tickets("run", training={"maxSteps": 150, "learningRate": 0.005})
    complete(ranks, job)
    suspects = [json.loads(line) for line in Path("runs/run/suspects.jsonl").read_text().splitlines()]
    assert set(suspects[0]) == {"file", "line", "prompt", "answer", "why"}
    assert (suspects[0]["line"], suspects[0]["file"]) == (in_a_thread + 2, "./tickets.csv")
    assert {index + 2 for index in alone} <= {each["line"] for each in suspects[:10]}

    page = page_of(job)
    marks = ["which is clearly better than the base model and the base model with examples", 'class="bars"']
    places = [page.index(each) for each in (*marks, "<h2>Classes", "<h2>Suspects", "<h2>All scores", "<svg")]
    assert places == sorted(places)
