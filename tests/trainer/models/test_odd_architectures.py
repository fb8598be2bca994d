"""Architectures that each once failed in a way of their own. `make architectures` tries all."""

import pytest

from benchmarks.architectures import REFUSED, TRAINS, try_architecture

pytestmark = pytest.mark.models


@pytest.mark.parametrize(
    ("model_type", "outcome", "cause"),
    [
        ("mllama", TRAINS, ""),  # its config says nothing of tied embeddings
        ("laguna", TRAINS, ""),  # PEFT would drop the adapters on its shared experts
        ("youtu", TRAINS, ""),  # it zeroes the pad token's embedding as it loads
        ("gemma3n", TRAINS, ""),  # its tower is one of timm's
        ("git", REFUSED, "in-place operation"),
        ("shieldgemma2", REFUSED, "lm_head.weight is lost"),
        ("nemotron_h_omni", REFUSED, "names no output layer"),
    ],
)
def test_it_trains_or_prepare_says_why_not(ranks, model_type, outcome, cause, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp(model_type))
    found, why = try_architecture(model_type, ranks)
    assert found == outcome, why
    assert cause in why
