"""Each private method of the libraries' trainers that the hooks call or replace is still there, and used as it was."""

import inspect

import pytest
from transformers import Trainer
from trl import DistillationTrainer, DPOTrainer, GRPOTrainer, KTOTrainer

from finetune_trainer.patches.transformers import TrainerHooks
from finetune_trainer.patches.trl import DistillationHooks, GrpoHooks, PreparedRowsHooks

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
    (KTOTrainer, "_prepare_dataset"): "dataset",
    (KTOTrainer, "_precompute_ref_logps"): "dataset",
    (Trainer, "_prepare_input"): "data",
    (DistillationTrainer, "_prepare_inputs"): "generation_batch",
    (GRPOTrainer, "_prepare_inputs"): "generation_batch",
    (GRPOTrainer, "_get_per_token_logps_and_entropies"): "model input_ids attention_mask logits_to_keep",
    (GRPOTrainer, "_tokenize_prompts"): "prompts",
    (GRPOTrainer, "_generate_single_turn"): "prompt_ids",
    (GRPOTrainer, "_generate_and_score_completions"): "inputs",
}
HOOKS = {
    Trainer: TrainerHooks,
    DPOTrainer: PreparedRowsHooks,
    KTOTrainer: PreparedRowsHooks,
    GRPOTrainer: GrpoHooks,
    DistillationTrainer: DistillationHooks,
}


@pytest.mark.parametrize(("owner", "name"), PARAMETERS, ids=[name for _, name in PARAMETERS])
def test_a_method_begins_with_the_same_parameters_and_its_class_still_calls_it(owner, name):
    wanted = PARAMETERS[owner, name].split()
    assert list(inspect.signature(getattr(owner, name)).parameters)[1:][: len(wanted)] == wanted
    callers = (owner, Trainer) if hasattr(Trainer, name) else (owner,)
    assert any(f"self.{name}(" in inspect.getsource(inspect.getmodule(each)) for each in callers)


def test_every_override_is_among_those():
    overridden = {(owner, name) for owner, ours in HOOKS.items() for name in vars(ours) if hasattr(owner, name)}
    assert {(owner, name) for owner, name in overridden if not name.startswith("__")} <= PARAMETERS.keys()
