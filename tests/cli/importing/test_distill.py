"""The tools' settings for distillation."""

from tests.support.importing import AXOLOTL, TRL


def test_a_teacher_tells_the_method_and_its_settings_are_carried(run):
    theirs = {"teacher_model_name_or_path": "acme/large", "teacher_model_revision": "v2", "beta": 0.5}
    spec = run.config(TRL | theirs).spec
    assert spec["method"] == "distill"
    assert spec["distill"] == {"teacher": {"uri": "hf://acme/large", "revision": "v2"}, "maxCompletionLength": 512}
    assert spec["training"]["extraArgs"]["beta"] == 0.5


def test_trls_default_divergence_is_written_out(run):
    assert run.config(TRL | {"teacher_model_name_or_path": "acme/large"}).spec["training"]["extraArgs"]["beta"] == 1


def test_axolotls_distillation_does_not_become_plain_sft(run):
    assert "`method: distill`" in run.config(AXOLOTL | {"kd_trainer": True, "kd_alpha": 0.9}).refusal
