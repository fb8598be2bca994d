import os
import subprocess
import sys

import pytest

from tests.support.environment import ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_command_installs_and_works_outside_the_checkout(tmp_path, source):
    def run(*command, **options):
        return subprocess.run(command, check=True, capture_output=True, text=True, cwd=tmp_path, **options).stdout

    pip = [sys.executable, "-m", "pip"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        run(*pip, "wheel", *offline, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+file://{ROOT}"
    else:
        pytest.skip("this copy is no git repository")
    run(*pip, "install", *offline, "--target", "site", package)

    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    modules = "import finetune_cli.app, finetune_trainer, sys; print(finetune_trainer.__file__, 'torch' in sys.modules)"
    assert (
        run(sys.executable, "-c", modules, env=environment) == f"{tmp_path}/site/finetune_trainer/__init__.py False\n"
    )
    trainer = ROOT / "trainer_image"
    templates = [path.relative_to(trainer) for pattern in ("*.jinja", "*.css") for path in trainer.rglob(pattern)]
    assert templates and all((tmp_path / "site" / path).exists() for path in templates)
    for command in ("finetune", "kubectl-finetune"):
        assert "is valid" in run(f"site/bin/{command}", "validate", ROOT / "examples/quickstart.yaml", env=environment)
