"""Follows docs/start/walkthrough.md, with the real model and a real Ollama."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.environment import ROOT, real_model
from tests.support.model_servers import INSTALLER, ollama
from tests.support.servers import search_path

pytestmark = pytest.mark.scenario(name="walkthrough")


def test_the_walkthrough_ends_with_a_served_model_that_a_ruined_run_has_not_replaced(tmp_path):
    _installing, *steps = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/start/walkthrough.md").read_text(), re.DOTALL)
    job = shutil.copytree(ROOT / "examples/walkthrough", tmp_path / "examples/walkthrough") / "job.yaml"
    job.write_text(re.sub(r"hf://[^}]+", str(real_model()), job.read_text()))  # tests reach no Hub
    (home := tmp_path / "home").mkdir()
    folder, endings = tmp_path, []
    with ollama(home) as server:
        path = os.pathsep.join([str(Path(sys.executable).parent), search_path(INSTALLER)])
        variables = os.environ | {"PATH": path, "OLLAMA_HOST": server.own_variables["OLLAMA_HOST"]}
        for step in steps:
            done = subprocess.run(
                ["bash", "-ec", step],
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            print(f"$ {step}{done.stdout}{done.stderr[-600:] if done.returncode else ''}")
            folder = tmp_path / "tickets"
            endings.append((done.returncode, done.stdout))
    assert [code for code, _ in endings] == [0, 0, 0, 1, 0, 0]
    (_, _), (_, trained), (_, chatted), (_, ruined), (_, listed), (_, served) = endings
    assert ("The gate holds." in trained, "Failed its gate" in ruined) == (True, True)
    assert re.search(r"passed +latest +5\.0 +4 +0\.001", listed)
    assert chatted.strip() == served.strip() == '{"team": "billing"}'
