"""A rank loads no library that its job does not use."""

import json
import subprocess
import sys

import pytest

from tests.support.specs import manifest

OPTIONAL = ["bitsandbytes", "deepspeed", "mlflow", "wandb"]
PROGRAM = """
import sys
from finetune_api.spec import JobSpec
from finetune_trainer.patches.lazy_imports import choose_libraries

choose_libraries(JobSpec.model_validate_json(sys.argv[1]), stored_quantized=False)
import finetune_trainer.training.attempt, finetune_trainer.methods.sft.trainer
print(*[name for name in sys.argv[2:] if sys.modules.get(name)])
"""


@pytest.mark.parametrize(
    ("changes", "loaded"), [({}, []), ({"training": {"optimizer": "adamw8bit"}}, ["bitsandbytes"])]
)
def test_only_what_the_job_needs_is_loaded(changes, loaded):
    command = [sys.executable, "-c", PROGRAM, json.dumps(manifest(**changes)["spec"]), *OPTIONAL]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() == loaded
