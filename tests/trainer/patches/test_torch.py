"""Each private name of torch that the trainer uses is still there, and each workaround is still needed."""

import copy
import inspect
import subprocess
import sys

import pytest
import torch
from torch._dynamo import config as dynamo_config
from torch._inductor import config as inductor_config
from torch.fx.experimental import _config as shape_config

from finetune_trainer.patches import torch as patches

aten = torch.ops.aten


@pytest.mark.parametrize(
    ("config", "name", "ours"),
    [
        (dynamo_config, "specialize_float", True),
        (shape_config, "use_duck_shape", False),
        (inductor_config, "fallback_random", True),
        (dynamo_config, "recompile_limit", 128),
    ],
)
def test_each_setting_of_the_compiler_exists_and_has_another_default(config, name, ours):
    assert config._config[name].default != ours


def test_a_compiler_that_fails_raises_the_error_that_is_caught():
    with pytest.raises(patches.compiler_error()):
        torch.compile(lambda x: x + 1, backend=lambda *_: 1 / 0)(torch.ones(1))
    torch.compiler.reset()


def test_a_new_process_still_has_cudnn_attention_and_a_short_timeout():
    program = """
import torch
c10d = torch.distributed.distributed_c10d
print(torch.backends.cuda.cudnn_sdp_enabled(), c10d._get_default_timeout("gloo").days)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["True", "0"]


def test_ddp_reads_the_names_that_it_is_to_leave_alone():
    patches.exclude_from_ddp(model := torch.nn.Linear(1, 1), ["bias"])
    (name,) = (name for name, value in vars(model).items() if value == ["bias"])
    assert f"module.{name}" in inspect.getsource(torch.nn.parallel.DistributedDataParallel.__init__)


def test_a_scheduler_goes_on_from_the_state_of_one_with_fewer_groups():
    def scheduler(*rates):
        optimizer = torch.optim.SGD([{"params": [torch.zeros(1)], "lr": rate} for rate in rates])
        optimizer.step()
        return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.5**step)

    saved, resumed = scheduler(1.0), scheduler(1.0, 4.0)
    saved.step()
    patches.restore_scheduler(resumed, saved.state_dict())
    assert [group["lr"] for group in resumed.optimizer.param_groups] == resumed.get_last_lr() == [0.5, 2.0]
    resumed.step()
    assert resumed.get_last_lr() == [0.25, 1.0]


def test_operations_show_their_kind():
    assert patches.is_in_place(aten.add_.Tensor) and not patches.is_in_place(aten.add.Tensor)
    assert patches.is_view(aten._unsafe_view.default) and not aten._unsafe_view.default.is_view
    assert patches.is_grouped_mm(aten._grouped_mm.default)


def test_the_meta_device_still_refuses_a_grouped_product_in_fp32():
    rows, weights, ends = torch.ones(8, 8), torch.ones(2, 8, 8), torch.tensor([4, 8], dtype=torch.int32)
    assert aten._grouped_mm(rows, weights, ends).shape == (8, 8)
    with pytest.raises(RuntimeError, match="BF16"):
        aten._grouped_mm(rows.to("meta"), weights.to("meta"), ends.to("meta"))


def test_a_module_with_a_mixin_keeps_its_name_and_can_be_copied():
    patches.mix_in(layer := torch.nn.Linear(1, 1), type("Echo", (), {"forward": lambda self, _: self}))
    twin = copy.deepcopy(layer)
    assert (type(twin).__name__, twin(None)) == ("Linear", twin)
