"""GitHub's workflows."""

import re
import subprocess

import yaml

from tests.support.environment import ROOT
from tests.support.servers import run_program

WORKFLOWS = ROOT / ".github/workflows"


def workflow(name):
    return yaml.load((WORKFLOWS / name).read_text(), yaml.BaseLoader)  # any other loader reads `on` as true


def test_actionlint_passes_the_workflows():
    done = run_program("actionlint", *WORKFLOWS.iterdir())
    assert (done.returncode, done.stdout) == (0, "")


def test_a_pull_request_runs_every_part_of_make_test():
    parts = re.search(r"^test:.*\n.*--jobs=\d+ (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()
    tests = workflow("test.yaml")
    assert "pull_request" in tests["on"]
    assert tests["jobs"]["test"]["strategy"]["matrix"]["target"] == parts


def test_every_scenario_runs_each_night():
    listed = subprocess.check_output(["make", "help"], cwd=ROOT, text=True)
    scenarios = re.search("Scenarios: (.*)", listed)[1].split()
    sources = [*ROOT.glob("tests/**/test_*.py"), *ROOT.glob("e2e/**/test_*.py")]
    marked = {name for each in sources for name in re.findall(r'mark\.scenario\(name="(\w+)"', each.read_text())}
    assert set(scenarios) == marked - {"kueue"}
    nightly = workflow("nightly.yaml")["jobs"]["suite"]["strategy"]["matrix"]["target"]
    assert {"long", "models", *(f"scenario NAME={name}" for name in scenarios)} <= set(nightly)


def test_nothing_is_published_before_the_tests_have_passed():
    jobs = workflow("release.yaml")["jobs"]

    def waits_for_the_tests(job):
        return job.get("uses", "").endswith("/test.yaml") or (
            "needs" in job and waits_for_the_tests(jobs[job["needs"]])
        )

    publishing = {name: waits_for_the_tests(job) for name, job in jobs.items() if "--password" in str(job)}
    assert publishing == {"images": True, "chart": True}
