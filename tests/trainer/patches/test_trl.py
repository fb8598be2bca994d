"""The private names of TRL that the trainer uses are still there."""

import inspect

import pytest
import torch
from trl import GRPOTrainer
from trl.kernels import chunked_logprob

from finetune_trainer.patches.trl import use_triton_head


@pytest.mark.parametrize("name", ["_metrics", "_pending_metrics", "_pending_extra_logs"])
def test_grpo_keeps_its_metrics_where_they_are_read(name):
    assert f"self.{name} = " in inspect.getsource(GRPOTrainer.__init__)


def test_trls_head_asks_one_switch_whether_to_use_triton(monkeypatch):
    monkeypatch.setattr(chunked_logprob, "_TRITON_AVAILABLE", None)
    for wanted in (True, False):
        use_triton_head(wanted)
        assert chunked_logprob._use_triton(torch.device("cuda")) == wanted
