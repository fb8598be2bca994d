"""The seconds that a job of one step spends in each part of its way on the test cluster, with few rows and many."""

import shutil
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.support.inputs import made_rows
from e2e.support.kubectl import OPERATOR_NAMESPACE, create_namespace, install_chart
from e2e.support.project import Project
from tests.support.environment import real_model

ROWS = (128, 20_000)


def seconds_by_reason(project: Project, rows: int) -> dict[str, float]:
    made_rows(project.disk / f"{rows}.jsonl", rows, 100)
    settings = {
        "model": {"uri": "pvc://disk/smol"},
        "dataset": {"uri": f"pvc://disk/{rows}.jsonl"},
        "lora": {},
        "training": {"maxSteps": 1, "globalBatchSize": 2},
        "output": {"merge": True},
    }
    seconds, last = defaultdict[str, float](float), time.monotonic()
    job, status = project.start(f"rows-{rows}", **settings), {}
    while "completionTime" not in status:
        time.sleep(0.25)
        reason, status = status.get("reason", "Accepted"), job.stored().get("status", {})
        seconds[reason], last = seconds[reason] + time.monotonic() - last, time.monotonic()
    assert status["phase"] == "Succeeded", job.describe()
    return seconds | {"In all": sum(seconds.values())}


def main() -> None:
    create_namespace(OPERATOR_NAMESPACE)
    install_chart()
    with tempfile.TemporaryDirectory() as inputs:
        shutil.copytree(real_model(), Path(inputs, "smol"))
        project = Project(Path(inputs))
    seconds_by_reason(project, 16)  # so that the image's files are in the page cache
    found = [seconds_by_reason(project, rows) for rows in ROWS]
    print(f"| status.reason | {' | '.join(f'{rows:,} rows, s' for rows in ROWS)} |\n" + "|---" * (1 + len(ROWS)) + "|")
    for reason in dict.fromkeys(name for each in found for name in each):
        print(f"| {reason} | {' | '.join(f'{each.get(reason, 0):.1f}' for each in found)} |")
    project.remove()


if __name__ == "__main__":
    main()
