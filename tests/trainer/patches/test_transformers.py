"""Each private name of transformers that the trainer uses is still there, and each workaround is still needed."""

import inspect
import sys
from types import SimpleNamespace

import pytest
import torch
from accelerate import Accelerator
from transformers import (
    Llama4ForCausalLM,
    Llama4TextConfig,
    LlamaConfig,
    LlamaForCausalLM,
    MixtralConfig,
    Trainer,
    core_model_loading,
)
from transformers.integrations import hub_kernels

from finetune_trainer.patches import transformers


def test_a_config_holds_its_attention():
    config = LlamaConfig(attn_implementation="eager")
    assert transformers.attention_of(config) == "eager"
    transformers.set_attention(config, "another")
    assert transformers.attention_of(config) == "another"


def test_a_loaded_model_holds_the_renamings_that_saving_undoes():
    assert "model._weight_conversions = " in inspect.getsource(core_model_loading)
    assert '"_weight_conversions"' in inspect.getsource(core_model_loading.revert_weight_conversion)
    assert not core_model_loading.WeightRenaming("old", "new").was_used()


def test_a_template_compiles_with_transformers_filters():
    assert transformers.compile_chat_template("{{ x | tojson }}").render(x="<é>") == '"<é>"'


def test_only_a_weight_that_is_not_tied_is_called_missing(monkeypatch):
    warnings = []
    monkeypatch.setattr(inspect.getmodule(Trainer).logger, "warning", warnings.append)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    trainer = object.__new__(type("Ours", (transformers.TrainerHooks, Trainer), {}))
    trainer.model = model = LlamaForCausalLM(LlamaConfig(tie_word_embeddings=True, **sizes))
    saved = {name: weight for name, weight in model.named_parameters() if name != "model.norm.weight"}
    trainer._issue_warnings_after_load(model.load_state_dict(saved, strict=False))
    assert warnings == ["There were missing keys in the checkpoint model loaded: ['model.norm.weight']."]


def test_a_config_holds_its_experts_kernel():
    config = MixtralConfig(experts_implementation="grouped_mm")
    assert transformers.experts_kernel_of(config) == "grouped_mm"
    transformers.set_experts_kernel(config, "eager")
    assert transformers.experts_kernel_of(config) == "eager"


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_function_shows_whether_another_packages_kernel_runs_in_its_place(is_installed, monkeypatch):
    monkeypatch.setattr(hub_kernels, "use_kernel_forward_from_hub", lambda _: lambda function: function)
    if is_installed:
        monkeypatch.setitem(sys.modules, "other_kernels", SimpleNamespace(double=lambda x: x + x))
    function = hub_kernels.use_kernel_func_from_hub_with_fallback("double", "other_kernels")(lambda x: 2 * x)
    assert transformers.calls_another_package(function) == is_installed


def test_accelerate_still_wraps_even_a_single_ranks_model_unless_it_is_for_evaluation():
    source = inspect.getsource(Accelerator.prepare_model)
    assert "if not evaluation_mode:\n            if self.multi_device and not" in source
    assert "self.num_processes" not in source.partition("DistributedDataParallel(")[0]


def test_llama_4_still_names_no_base_model():
    """Once it does, expose_base_model may go."""
    with torch.device("meta"):
        model = Llama4ForCausalLM(Llama4TextConfig(num_hidden_layers=1))
    assert model.base_model is model
