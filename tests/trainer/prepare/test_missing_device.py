"""`finetune run` on a machine that lacks the job's GPU."""

import pytest

from tests.support.environment import ROOT
from tests.support.local_runs import finish, start
from tests.support.specs import env


@pytest.mark.long
def test_a_missing_gpu_stops_a_new_run_before_prepare_and_no_finished_one(here):
    job = {"compute": {"accelerator": "nvidia"}, "training": {"maxSteps": 3, "precision": "fp32"}}
    no_gpu = env(CUDA_VISIBLE_DEVICES="")
    log = finish(start(here, "run", env=no_gpu, **job), code=1)
    assert log.splitlines()[-1].startswith("DeviceUnavailable: ")
    assert not (here / "runs").exists()

    trained = finish(start(here, "run", env=env(PYTHONPATH=ROOT / "tests/support/cuda_stand_in"), **job))
    assert finish(start(here, "run", env=no_gpu, **job))["trainLoss"] == trained["trainLoss"]
