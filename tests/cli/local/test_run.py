"""Which steps `finetune run` takes after each outcome. The trainer is a script of outcomes."""

from types import SimpleNamespace

import pytest

from finetune_api.spec import JobSpec
from finetune_api.status.reports import Outcome
from finetune_cli.display.output import InputError
from finetune_cli.local.run import run_here
from finetune_operator.planning import retries
from tests.operator.model_cluster import PREPARED, SUCCEEDED, failure
from tests.support.specs import manifest

MEASURED = Outcome(kind="Measured", device_bytes=24 * 2**30)


class ScriptedTrainer:
    """Each step answers with its outcomes in turn, and then repeats the last."""

    def __init__(self, spec=None, **outcomes):
        self.job = SimpleNamespace(spec=JobSpec.model_validate(manifest(**spec or {})["spec"]))
        self.outcomes = {"devices": [PREPARED], "prepare": [PREPARED], "train": [SUCCEEDED]} | outcomes
        self.steps, self.plans, self.row_limit = [], [], None

    def deepspeed_text(self, required):
        return None

    def start(self, step, spec, plan=None, deepspeed=None):
        self.steps.append(step)
        self.plans += [plan] if plan else []
        return self.outcomes[step][min(self.steps.count(step), len(self.outcomes[step])) - 1]


def test_a_measured_device_and_one_out_of_memory_each_get_a_new_plan():
    trainer = ScriptedTrainer(train=[MEASURED, failure("DeviceOutOfMemory"), SUCCEEDED])
    assert run_here(trainer)[0] == SUCCEEDED.result
    _, measured, leaner = trainer.plans
    assert measured.hardware.device_bytes == MEASURED.device_bytes
    assert leaner.device_memory_bytes < measured.device_memory_bytes


@pytest.mark.parametrize(("reason", "is_retried"), [("DeviceOutOfMemory", True), ("Crashed", False)])
def test_an_attempt_that_always_fails_ends_the_run(reason, is_retried):
    trainer = ScriptedTrainer(train=[failure(reason)])
    with pytest.raises(InputError, match=reason):
        run_here(trainer)
    assert (trainer.steps.count("train") > 1) == is_retried


def test_an_alias_that_moves_for_ever_ends_the_run():
    trainer = ScriptedTrainer({"output": {"alias": "latest"}}, publish=[failure("AliasMoved")])
    with pytest.raises(InputError, match="AliasMoved"):
        run_here(trainer)
    assert trainer.steps.count("publish") == trainer.steps.count("prepare") == 33


def test_prepare_runs_again_only_for_a_lower_row_limit(monkeypatch):
    limits = iter([900, 500, 900])
    monkeypatch.setattr(retries, "row_limit", lambda *_: next(limits))
    trainer = ScriptedTrainer()
    run_here(trainer)
    assert (trainer.steps.count("prepare"), trainer.steps.count("train"), trainer.row_limit) == (3, 1, 500)
