"""Each tool's settings for KTO."""

from tests.support.importing import AXOLOTL, LLAMA_FACTORY, TRL


def kto_of(spec):
    return spec["method"], spec["kto"], {k: v for k, v in spec["training"]["extraArgs"].items() if "desirable" in k}


def test_trls_weights_are_carried_and_tell_the_method(run):
    spec = run.config(TRL | {"beta": 0.2, "undesirable_weight": 3}).spec
    assert kto_of(spec) == ("kto", {"beta": 0.2}, {"desirable_weight": 1, "undesirable_weight": 3})


def test_axolotls_strategy_names_the_columns(run):
    rows = [{"path": "acme/votes", "type": "chatml.intel"}]
    spec = run.config(AXOLOTL | {"rl": "kto", "rl_beta": 0.5, "kto_desirable_weight": 0.2, "datasets": rows}).spec
    assert kto_of(spec) == ("kto", {"beta": 0.5}, {"desirable_weight": 0.2, "undesirable_weight": 1})
    assert spec["dataset"]["columns"] == {"prompt": "question"}


def test_llama_factorys_tag_is_the_label(run):
    entry = {"file_name": "votes.json", "formatting": "sharegpt", "columns": {"messages": "turns", "kto_tag": "vote"}}
    run.write("data/dataset_info.json", {"tickets": entry})
    spec = run.config(LLAMA_FACTORY | {"stage": "kto", "pref_beta": 0.3, "kto_rejected_weight": 2}).spec
    assert kto_of(spec) == ("kto", {"beta": 0.3}, {"desirable_weight": 1, "undesirable_weight": 2})
    assert spec["dataset"]["columns"] == {"messages": "turns", "label": "vote"}
