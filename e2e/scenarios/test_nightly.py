"""From the gate to a running server with nobody there: with a real model, and through the faults of each step."""

import csv
import json
import re
import shutil

import pytest

from e2e.support.kubectl import eventually, kill_operator
from e2e.support.llama_deployment import ask, asking_all_along, start_follower
from finetune_trainer.runtime.files import checksum
from tests.support import colours
from tests.support.environment import ROOT, real_model
from tests.support.tiny_model import write_jsonl

A_NIGHT = 1500  # seconds


def is_served(job, status, seconds=180):
    """Waits until only pods of that run are left."""
    run, project = status["run"]["name"], job.project

    def has_rolled():
        pods = project.get("pods", "-l", f"app={job.name}")["items"]
        runs = {pod["metadata"].get("annotations", {}).get("finetune.dev/run") for pod in pods}
        return runs == {run} and job.status()["followers"][0]["ready"]

    return eventually(has_rolled, seconds, job.describe)


@pytest.mark.scenario(name="nightly")
def test_new_rows_roll_the_server_a_bad_night_does_not_and_a_revert_rolls_it_back(project):
    shutil.copytree(real_model(), project.disk / "smol")
    with (ROOT / "examples/walkthrough/tickets.csv").open() as file:
        rows = [{"prompt": each["message"], "completion": each["team"]} for each in csv.DictReader(file)]
    held_out, rows = rows[:32], rows[32:]
    write_jsonl(project.disk / "held-out.jsonl", held_out)
    write_jsonl(tickets := project.disk / "tickets.jsonl", rows[:64])
    client = start_follower(project, "tickets")
    job = project.start(
        "tickets",
        schedule="* * * * *",
        model={"uri": "pvc://disk/smol"},
        dataset={
            "uri": "pvc://disk/tickets.jsonl",
            "systemPrompt": "Route this ticket.",
            "eval": {"uri": "pvc://disk/held-out.jsonl"},
        },
        lora={},
        training=None,
        evaluation={"scorers": [{"type": "exactMatch"}], "gate": [{"metric": "exactMatch", "betterThan": "prompted"}]},
        output={"exports": [{"format": "gguf"}], "alias": "latest", "keepRuns": 3},
    )

    def night(phase, *earlier):
        """Waits for the end of a run that is none of those."""

        def ended():
            status, known = job.status(), [each["run"]["name"] for each in earlier]
            return status if "completionTime" in status and status["run"]["name"] not in known else None

        status = eventually(ended, A_NIGHT, job.describe)
        print(f"\n{status['run']['name']}: {status['message']}", *status["result"]["scores"], sep="\n")
        assert status["phase"] == phase, job.describe()
        return status

    def answers_as_on_the_card(status):
        is_served(job, status)
        export = status["result"]["exports"][-1]
        card = (project.disk / export["uri"].removeprefix("pvc://disk/") / "README.md").read_text()
        on_the_card = re.search(r"^\| exactMatch \|.* \| ([0-9.]+) \| 32 \|$", card, re.MULTILINE)[1]
        answers = [ask(client, row["prompt"]) for row in held_out]
        right = sum(each == row["completion"] for each, row in zip(answers, held_out, strict=True))
        print(f"The server has {right} of 32 right, with {json.dumps(status['result']['exports'])}")
        assert f"{right / 32:.3f}" == on_the_card
        return answers

    first = night("Succeeded")
    first_answers = answers_as_on_the_card(first)
    with asking_all_along(client, held_out[0]["prompt"]) as replies:
        write_jsonl(tickets, rows)
        second = night("Succeeded", first)
        answers_as_on_the_card(second)

        teams = sorted({row["completion"] for row in rows})
        wrong = dict(zip(teams, [*teams[1:], teams[0]], strict=True))
        write_jsonl(tickets, [row | {"completion": wrong[row["completion"]]} for row in rows[:32]])
        bad = night("Failed", first, second)
        assert (bad["reason"], bad["published"]) == ("GateFailed", second["published"])
        is_served(job, second, seconds=1)

        write_jsonl(tickets, rows[:64])
        reverted = night("Succeeded", second, bad)
        assert (reverted["run"]["name"], reverted["run"]["attempt"]) == (first["run"]["name"], 0)
        assert answers_as_on_the_card(reverted) == first_answers
    print(f"{len(replies)} requests were made meanwhile")
    assert [each for each in replies if not isinstance(each, str)] == []
    assert job.stored()["metadata"]["generation"] == 1
    assert project.get("deployment", "tickets")["metadata"]["generation"] == 4


@pytest.mark.scenario(name="chaos")
def test_exports_reach_the_registry_and_the_server_unchanged_through_a_fault_in_each_step(project, registry):
    colours.build_convertible_model(project.disk / "colours")
    rows, client = colours.write_colours(project.disk), start_follower(project, "struck")
    exports = [*({"format": "gguf", "quantization": each} for each in ("f16", "q8_0", "q4_k_m")), {"format": "fp8"}]
    image = {"repository": f"{registry.address}:{registry.port}/team/colours", "of": "fp8", "secret": {"name": "push"}}
    settings = {
        "model": {"uri": "pvc://disk/colours"},
        "dataset": {"systemPrompt": "Name the colour.", "eval": {"uri": "pvc://disk/eval.jsonl", "overlap": "keep"}},
        "training": colours.TRAINING,
        "evaluation": {"scorers": [{"type": "exactMatch"}], "gate": [{"metric": "exactMatch", "atLeast": 0.9}]},
    }
    calm = project.start("calm", output={"exports": exports}, **settings)
    job = project.start("struck", schedule="@yearly", output={"exports": exports, "image": image}, **settings)
    job.passes_step(1)
    folder, delivered = job.folder(), {}

    def once_there_is(pattern, role):
        """Returns the name of the pod that is at work."""
        pod = eventually(lambda: job.pods(role), 600, job.describe)[-1]["metadata"]["name"]
        eventually(lambda: any(folder.glob(pattern)), 600, job.describe, every=0.02)
        return pod

    def note_the_delivered():
        noted = json.loads((folder / "state/delivered.json").read_text())["folders"]
        for path in (each for name in noted if name.startswith("exports/") for each in (folder / name).glob("model.*")):
            assert delivered.setdefault(path, path.stat().st_mtime_ns) == path.stat().st_mtime_ns

    def is_replaced(pod, role):
        eventually(lambda: job.pods(role) and pod not in [each["metadata"]["name"] for each in job.pods(role)], 300)

    project.evict(once_there_is("evaluation/base-*.json", "train"))
    job.wait(lambda status: status["run"]["attempt"] == 2)
    project.evict(pod := once_there_is("evaluation/gguf-q8_0-*.json", "publish"))
    is_replaced(pod, "publish")
    note_the_delivered()
    registry.stop()
    pod = once_there_is("evaluation/gguf-q4_k_m-*.json", "publish")
    project.kubectl("delete", "pod", pod, "--force", "--grace-period=0")
    job.wait(lambda status: "cannot be pushed to" in status["message"])
    note_the_delivered()
    assert "published" not in job.status()
    registry.start()
    eventually(lambda: any((registry.folder / "data").rglob("tags/*")), 300, job.describe, every=0.05)
    kill_operator()

    status, undisturbed = job.reaches("Succeeded"), calm.reaches("Succeeded")
    note_the_delivered()
    assert (len(delivered), status["run"]["failures"]) == (4, 0)
    for path in delivered:
        assert checksum(path) == checksum(calm.folder() / path.relative_to(folder)), path
    scores = [[each["scores"] for each in one["result"]["exports"]] for one in (status, undisturbed)]
    assert scores[0] == scores[1]
    is_served(job, status)
    right = sum(ask(client, row["prompt"]) == row["completion"] for row in rows)
    assert right / len(rows) == pytest.approx(scores[0][0][0]["tuned"])
