"""Our losses of a pair against TRL's own, on a real model."""

from typing import get_args

import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer

from finetune_api.spec.methods import DpoLoss
from finetune_trainer.methods.dpo.losses import LOSSES, Pairs, pair_losses

DIVERGENCES = ["reverse_kl", "forward_kl", "js_divergence", "alpha_divergence"]


@pytest.fixture(scope="module")
def scored(inputs, tmp_path_factory):
    """TRL's trainer, one pair as its batch, and that pair's answers' log-probabilities and lengths."""
    model, rows = AutoModelForCausalLM.from_pretrained(inputs / "model"), [("a b", " c d e", " f")]
    trainer = DPOTrainer(
        model,
        AutoModelForCausalLM.from_pretrained(inputs / "model"),
        DPOConfig(str(tmp_path_factory.mktemp("dpo")), use_cpu=True, bf16=False, label_smoothing=0.1, report_to="none"),
        train_dataset=Dataset.from_list(
            [dict(zip(("prompt", "chosen", "rejected"), row, strict=True)) for row in rows]
        ),
        processing_class=AutoTokenizer.from_pretrained(inputs / "model"),
    )
    batch = trainer.data_collator([trainer.train_dataset[0]])
    with torch.no_grad():
        logits = model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits[:, :-1]
    mask = batch["completion_mask"][:, 1:]
    log_probs = (logits.log_softmax(-1).gather(-1, batch["input_ids"][:, 1:, None])[..., 0] * mask).sum(1)
    trainer.precompute_ref_logps = True
    return trainer, batch, log_probs[:, None], mask.sum(1)[:, None]


def test_every_loss_of_the_spec_has_a_formula():
    assert set(get_args(DpoLoss)) == LOSSES.keys()


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_trls_under_every_divergence(scored, name):
    trainer, batch, log_probs, lengths = scored
    for divergence in DIVERGENCES:
        for ratios in (torch.tensor([[1.3], [-0.4]]), torch.tensor([[-2.0], [0.7]])):
            trainer.loss_types, trainer.loss_weights = [name], [0.7]
            trainer.f_divergence_type = trainer.args.f_divergence_type = divergence
            chosen, rejected = log_probs - ratios
            with torch.no_grad():
                inputs = batch | {"ref_chosen_logps": chosen, "ref_rejected_logps": rejected}
                theirs = trainer.compute_loss(trainer.model, inputs)
            ours = pair_losses(Pairs(ratios, log_probs / lengths, lengths, trainer.args), [name], [0.7])
            assert ours.item() == pytest.approx(theirs.item(), rel=1e-4, abs=1e-5), divergence
