"""One slow job, and around it a queue, Prometheus, a lost leader, an upgrade and an uninstall."""

import json
import os
import shutil
import subprocess
import time
import urllib.parse
import urllib.request

import pytest

from e2e.support import kueue
from e2e.support.faults import kill_the_leader
from e2e.support.kubectl import CHART, OPERATOR_NAMESPACE, eventually, get, install_chart, kubectl, operator_pods
from tests.support import servers
from tests.support.environment import ROOT
from tests.support.run_folders import losses

pytestmark = pytest.mark.scenario(name="admin")

DEADLINE = 15
STEPS = 300


@pytest.fixture(scope="module")
def values(project):
    values = {"watchNamespaces": [project.namespace], "propagateLabels": ["example.com/team"]}
    install_chart(**values)
    yield values
    install_chart()


@pytest.fixture
def ask(values, tmp_path):
    """Asks a Prometheus that scrapes both replicas. Each test has its own, since an upgrade moves them."""
    if os.environ["CLUSTER_FLAVOUR"] != "native":
        pytest.skip("only the native cluster's pods can be reached from this machine")
    targets = [f"{pod['status']['podIP']}:8080" for pod in operator_pods().values()]
    with servers.prometheus(tmp_path, targets) as server:

        def ask(query):
            with urllib.request.urlopen(
                f"{server.url}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
            ) as answer:
                return [each for each in json.load(answer)["data"]["result"] if each["value"][1] != "NaN"]

        yield ask


@pytest.fixture(scope="module")
def job(project, values):
    job = project.start_faulty(
        "watched",
        slow=0.5,
        labels={"example.com/team": "search", "other": "label"},
        dataset={"eval": {"uri": "pvc://disk/eval.jsonl"}},
        training={"maxSteps": STEPS, "globalBatchSize": 1},
        checkpoints={"everySteps": 50},
        evaluation={"maxNewTokens": 2},
        compute={"queue": "team-a"},
        **kueue.GATED,
    )
    yield job
    project.kubectl("delete", "ftj", job.name, "--ignore-not-found")
    eventually(lambda: kueue.let_go(job) or not job.pods())


def dashboard_queries(job):
    dashboard = json.loads((CHART / "monitoring/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    for name, value in {"$namespace": ".+", "$name": job.name, "$__rate_interval": "1m"}.items():
        queries = [query.replace(name, value) for query in queries]
    return queries


def test_the_operator_has_rights_in_its_namespaces_alone(project, values):
    def can(*action):
        account = f"--as=system:serviceaccount:{OPERATOR_NAMESPACE}:finetune"
        return kubectl("auth", "can-i", *action, account, check=False).returncode == 0

    assert can("create", "statefulsets", "-n", project.namespace)
    assert can("list", "nodes")
    assert not can("create", "statefulsets", "-n", "default")
    assert not can("list", "finetunejobs", "-A")


@pytest.mark.parametrize(("role", "may"), [("view", [True, False]), ("edit", [True, True]), ("admin", [True, True])])
def test_the_usual_roles_take_in_jobs_but_not_their_status(project, role, may):
    project.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
    asked = [["list", "ftj"], ["create", "ftj"], ["patch", "ftj", "--subresource=status"]]
    answers = [project.kubectl("auth", "can-i", *each, f"--as={role}", check=False).returncode == 0 for each in asked]
    assert answers == [*may, False]


def test_time_in_the_queue_counts_toward_no_deadline(job):
    assert "the queue team-a" in job.reaches("Queued")["message"]
    job.edit(startDeadlineSeconds=DEADLINE)
    time.sleep(DEADLINE + 1)
    assert job.status()["phase"] == "Queued"
    (runner,) = job.children("statefulsets")
    assert runner["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team-a"
    job.edit(startDeadlineSeconds=None)
    kueue.admit(job)
    assert job.passes_step(1)["run"]["queuedSeconds"] >= DEADLINE
    labels = job.pods()[0]["metadata"]["labels"]
    assert (labels["example.com/team"], labels.get("other")) == ("search", None)


def test_preemption_is_free_and_prometheus_answers_every_query_of_the_dashboard(project, job, ask):
    unanswered = {query for query in dashboard_queries(job) if "finetune_job_score" not in query}

    def still_unanswered():
        unanswered.difference_update([query for query in unanswered if ask(query)])
        return unanswered

    project.start("refused", compute={"extraArgs": {"learning_rate": 1}}).reaches("Failed")
    eventually(lambda: ask("finetune_queue_wait_seconds_count"))
    kueue.preempt(job)
    job.reaches("Queued")
    kueue.let_go(job)
    eventually(lambda: not any("queued_seconds" in query for query in still_unanswered()), 30)
    kueue.admit(job)
    run = job.wait(lambda status: "Attempt 2 is training, resumed" in status["message"])["run"]
    assert (run["disruptions"], run["failures"], run["lostSteps"]) == (1, 0, 0)
    assert any("Preempted to accommodate" in event["message"] for event in job.events())

    eventually(lambda: not still_unanswered(), 60, lambda: unanswered)
    (step,) = ask('finetune_job_step{name="watched", label_example_com_team="search"}')
    assert 0 < float(step["value"][1]) <= job.status()["progress"]["step"]
    assert ask('finetune_device_seconds_total{resource="cpu", label_example_com_team="search"} > 0')
    assert ask('finetune_failures_total{reason="InvalidSpec"} == 1')
    assert ask('finetune_job_info{name="refused"}')
    project.kubectl("delete", "ftj", "refused")
    eventually(lambda: not ask('{name="refused"}'), 30)


def test_the_other_replica_takes_over_from_a_killed_leader_and_starts_no_attempt_twice(project, job):
    attempt = job.reaches("Running")["run"]["attempt"]
    project.kubectl("delete", "pod", job.pods()[0]["metadata"]["name"], "--wait=false")
    print(f"\nThe other replica took over after {kill_the_leader():.1f} s")
    job.wait(lambda status: status["run"]["attempt"] > attempt and status["phase"] == "Queued")
    kueue.let_go(job)
    kueue.admit(job)
    assert job.wait(lambda status: "is training, resumed" in status["message"])["run"]["attempt"] == attempt + 1
    events = project.get("events", "--field-selector=reason=SuccessfulCreate,involvedObject.kind=StatefulSet")["items"]
    runners = {(each["involvedObject"]["name"], each["involvedObject"]["uid"]) for each in events}
    assert len(runners) == attempt + 1


def test_an_uninstall_deletes_no_job_and_an_upgrade_updates_the_crd_and_restarts_none(job, values, tmp_path):
    def description():
        return get("crd", "finetunejobs.finetune.dev")["spec"]["versions"][0]["schema"]["openAPIV3Schema"][
            "description"
        ]

    current, pods = description(), [pod["metadata"]["uid"] for pod in job.pods()]
    subprocess.run(
        ["helm", "uninstall", "finetune", "--namespace", OPERATOR_NAMESPACE], check=True, capture_output=True
    )
    older = shutil.copytree(CHART, tmp_path / "older")
    (older / "templates/crd.yaml").write_text((CHART / "templates/crd.yaml").read_text().replace(current, "Older."))
    install_chart(older, **values)
    assert description() != current
    install_chart(**values, jobDefaults={"env": [{"name": "NEW", "value": "1"}]})
    assert description() == current
    job.passes_step(job.status()["progress"]["step"] + 1)
    assert [pod["metadata"]["uid"] for pod in job.pods()] == pods


def test_the_quota_is_given_back_at_the_end(job):
    job.hurry()
    eventually(lambda: not job.children("statefulsets"))
    eventually(lambda: kueue.let_go(job) or not job.pods())
    assert job.reaches("Succeeded")["run"]["failures"] == 0
    assert list(losses(job.folder())) == list(range(1, STEPS + 1))


def test_prometheus_has_the_scores_of_the_finished_job(job, ask):
    (query,) = [query for query in dashboard_queries(job) if "finetune_job_score" in query]
    scraped = {each["metric"]["model"]: float(each["value"][1]) for each in eventually(lambda: ask(query))}
    (score,) = job.status()["result"]["scores"]
    assert scraped == {"base": score["base"], "tuned": score["tuned"]}


def test_kustomize_follows_generated_names_through_a_sweep(project):
    stored = json.loads(
        project.kubectl("apply", "--dry-run=server", "-o", "json", "-k", ROOT / "examples/sweep").stdout
    )
    files = {each["metadata"]["name"] for each in stored["items"] if each["kind"] == "ConfigMap"}
    specs = [each["spec"] for each in stored["items"] if each["kind"] == "FineTuneJob"]
    assert sorted(spec["training"]["learningRate"] for spec in specs) == [5e-5, 2e-4, 8e-4]
    assert {spec["deepspeed"]["configMapRef"]["name"] for spec in specs} == files
    assert "zero" not in files
