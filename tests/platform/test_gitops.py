"""How Argo CD, and Flux and Helm through kstatus, judge statuses that were captured from the cluster."""

import json

import pytest
import yaml

from finetune_api.status.job import JobStatus, Phase
from tests.support.environment import ROOT
from tests.support.servers import run_program

FOLDER = ROOT / "charts/finetune-operator/argocd"
# What Argo CD says, and what kstatus does.
VERDICTS = dict.fromkeys(
    [*map(str.lower, Phase), "new", "succeeded-then-edited", "failed-then-edited"], ("Progressing", "InProgress")
)
VERDICTS |= {
    "succeeded": ("Healthy", "Current"),
    "failed": ("Degraded", "Failed"),
    "suspended": ("Suspended", "InProgress"),
}
# Argo CD opens only the base, table and package libraries, so a string has no methods either.
WITHHOLD = "string, math, io, os, debug, coroutine = nil; getmetatable('').__index = nil"


def captured(name):
    job = yaml.safe_load((FOLDER / f"testdata/{name}.yaml").read_text())
    JobStatus.model_validate(job["status"])
    return job


def lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{lua(key)}] = {lua(item)}" for key, item in value.items()) + "}"
    return "{" + ", ".join(map(lua, value)) + "}" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)


def health(job):
    check = f"(function()\n{(FOLDER / 'health.lua').read_text()}\nend)()"
    script = f"obj = {lua(job)}; {WITHHOLD}; local health = {check}; print(_VERSION, health.status, health.message)"
    done = run_program("lua", "-", input=script)
    assert done.stdout.startswith("Lua 5.1\t"), done.stderr
    return done.stdout.strip().split("\t")[1:]


def kstatus(job):
    """Its rules for a kind that it does not know, in its order."""
    if job["status"]["observedGeneration"] != job["metadata"]["generation"]:
        return "InProgress"
    conditions = {each["type"]: each["status"] == "True" for each in job["status"]["conditions"]}
    if conditions["Reconciling"] or conditions["Stalled"]:
        return "InProgress" if conditions["Reconciling"] else "Failed"
    return "Current" if conditions["Ready"] else "InProgress"


@pytest.mark.parametrize("name", VERDICTS)
def test_each_phase_has_its_health(name):
    job = captured(name)
    status, message = health(job)
    assert (status, kstatus(job)) == VERDICTS[name]
    assert message.startswith(job["status"]["reason"] if name in map(str.lower, Phase) else "Waiting for the operator")


def test_a_manifest_with_no_status_is_not_healthy():
    assert health({"metadata": {"generation": 1}})[0] == "Progressing"
