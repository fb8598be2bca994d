"""Each private name of transformers and TRL that private_api.py relies on is still there, and still used as it was."""

import inspect

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, core_model_loading
from trl import DPOTrainer, GRPOTrainer
from trl.kernels import chunked_logprob

from finetune_trainer.patches import transformers

PARAMETERS = {
    (Trainer, "_prepare_inputs"): "inputs",
    (Trainer, "_save_optimizer_and_scheduler"): "output_dir",
    (Trainer, "_save_scaler"): "output_dir",
    (Trainer, "save_model"): "output_dir _internal_call",
    (Trainer, "_load_best_model"): "",
    (Trainer, "_load_rng_state"): "checkpoint",
    (Trainer, "_issue_warnings_after_load"): "load_result",
    (Trainer, "_maybe_log_save_evaluate"): "tr_loss grad_norm",
    (DPOTrainer, "_prepare_dataset"): "dataset",
    (DPOTrainer, "_precompute_ref_logps"): "dataset",
    (GRPOTrainer, "_generate"): "prompts",
    (GRPOTrainer, "_calculate_rewards"): "inputs prompts completions completion_ids_list",
    (GRPOTrainer, "_tokenize_prompts"): "prompts",
    (GRPOTrainer, "_generate_single_turn"): "",
    (GRPOTrainer, "_generate_and_score_completions"): "inputs",
}
HOOKS = {Trainer: transformers.TrainerHooks, DPOTrainer: transformers.DpoHooks, GRPOTrainer: transformers.GrpoHooks}


@pytest.mark.parametrize(("owner", "name"), PARAMETERS, ids=[name for _, name in PARAMETERS])
def test_a_method_begins_with_the_same_parameters_and_its_class_still_calls_it(owner, name):
    wanted = PARAMETERS[owner, name].split()
    assert list(inspect.signature(getattr(owner, name)).parameters)[1:][: len(wanted)] == wanted
    assert f"self.{name}(" in inspect.getsource(inspect.getmodule(owner))


def test_every_override_is_among_those():
    overridden = {(owner, name) for owner, ours in HOOKS.items() for name in vars(ours) if hasattr(owner, name)}
    assert {(owner, name) for owner, name in overridden if not name.startswith("__")} <= PARAMETERS.keys()


@pytest.mark.parametrize("name", ["_metrics", "_pending_metrics", "_pending_extra_logs"])
def test_grpo_keeps_its_metrics_where_they_are_read(name):
    assert f"self.{name} = " in inspect.getsource(GRPOTrainer.__init__)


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


def test_trls_head_asks_one_switch_whether_to_use_triton(monkeypatch):
    monkeypatch.setattr(chunked_logprob, "_TRITON_AVAILABLE", None)
    for wanted in (True, False):
        transformers.use_triton_head(wanted)
        assert chunked_logprob._use_triton(torch.device("cuda")) == wanted
