"""Each private name of DeepSpeed that the trainer uses is still there, and each workaround is still needed."""

import inspect

import pytest
from deepspeed import zero
from deepspeed.comm.torch import build_shm_op
from deepspeed.ops.op_builder import CPUAdamBuilder
from deepspeed.runtime.bf16_optimizer import BF16_Optimizer
from deepspeed.runtime.zero.stage3 import DeepSpeedZeroOptimizer_Stage3
from deepspeed.runtime.zero.stage_1_and_2 import DeepSpeedZeroOptimizer

from finetune_trainer.patches.deepspeed import register_cpu_adam_op


@pytest.mark.parametrize(
    ("owner", "name", "parameters"),
    [
        (DeepSpeedZeroOptimizer, "_link_all_hp_params", []),
        (DeepSpeedZeroOptimizer, "_lazy_init_hp_params_optimizer_state", []),
        (BF16_Optimizer, "_lazy_init_hp_params_optimizer_state", []),
        (DeepSpeedZeroOptimizer_Stage3, "_sub_group_optimizer", ["sub_group_id"]),
    ],
)
def test_a_method_takes_the_same_parameters(owner, name, parameters):
    assert list(inspect.signature(getattr(owner, name)).parameters)[1:] == parameters


def test_weights_are_still_linked_in_the_models_order():
    assert "lp_param_list=self.bit16_groups[i]" in inspect.getsource(DeepSpeedZeroOptimizer._link_all_hp_params)


def test_the_shared_memory_op_is_still_built_unless_it_is_called_incompatible():
    source = inspect.getsource(build_shm_op)
    assert "__compatible_ops__.get(builder.NAME" in source
    assert "builder.load()" in source


def test_a_registered_cpu_adam_is_taken_without_a_build(monkeypatch):
    monkeypatch.setitem(CPUAdamBuilder._loaded_ops, "cpu_adam", None)
    register_cpu_adam_op(ours := object())
    assert CPUAdamBuilder().load() is ours


def test_a_module_keeps_its_external_weights_by_their_id():
    source = inspect.getsource(zero.register_external_parameter)
    assert "key = id(parameter)\n    module._external_params[key]" in source
