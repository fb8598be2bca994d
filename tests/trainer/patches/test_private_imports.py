"""Only patches imports other libraries' private names.

Ruff's rule for that is in preview, and turning preview on in pyproject.toml would change its other rules too.
"""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.environment import ROOT


def test_only_patches_imports_private_names():
    options = ["--preview", "--select=PLC2701", "--output-format=json", "--exit-zero"]
    command = [sys.executable, "-m", "ruff", "check", *options, "crds", "operator", "trainer_image"]
    findings = json.loads(subprocess.check_output(command, cwd=ROOT))
    folders = {Path(each["filename"]).parent for each in findings}
    assert folders == {ROOT / "trainer_image/finetune_trainer/patches"}
