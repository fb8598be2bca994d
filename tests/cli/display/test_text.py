"""Characters that reorder or hide text reach a terminal only spelled out."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from finetune_api.harmless_text import one_line
from finetune_api.status.reports import Failure, Outcome
from finetune_cli.app import app
from tests.operator.model_cluster import ModelCluster
from tests.support.specs import manifest

HIDDEN = "\u202e\u2066\u200f\u061c\u200b\ufeff\U000e0041\x9b"
TEXT = f"pay {HIDDEN} 001"


def is_harmless(shown):
    return not set(shown) & set(HIDDEN) and "\\u202e" in shown.lower()


def test_they_are_spelled_out_and_the_joiners_of_a_script_stay():
    assert one_line(TEXT) == ascii(TEXT)[1:-1]
    assert one_line("\u0645\u06cc\u200c\u0631\u0648\u0645 \U0001f469\u200d\U0001f4bb").count("\\") == 0


def invoke(tmp_path, *arguments, **changes):
    (tmp_path / "job.json").write_text(json.dumps(manifest(**changes)).replace("\\udb40\\udc41", "\\U000e0041"))
    return CliRunner().invoke(app, [*arguments, str(tmp_path / "job.json")])


def test_validate_spells_them_out(tmp_path):
    assert is_harmless(invoke(tmp_path, "validate", training={TEXT: 1}).stderr)


@pytest.mark.parametrize("prompt", [TEXT, "one\n\u202etwo\n"])
def test_a_printed_manifest_escapes_them_and_still_holds_the_same_text(tmp_path, prompt):
    shown = invoke(tmp_path, "sweep", "--set", "lora.r=8", output={"samples": [{"prompt": prompt}]}).stdout
    assert is_harmless(shown)
    assert yaml.safe_load(shown)["spec"]["output"]["samples"] == [{"prompt": prompt}]


@pytest.mark.parametrize("reason", ["InvalidDataset", "Crashed"])
def test_a_status_and_its_events_spell_them_out_for_kubectl(reason):
    cluster = ModelCluster()
    cluster.end(cluster.train()[0], Outcome(kind="Failed", failure=Failure(reason=reason, message=TEXT)))
    assert is_harmless(cluster.settle().message)
    assert [is_harmless(event.message) for event in cluster.events if event.reason == reason] == [True]
