import pytest

from tests.support.verdicts import manifest_text


@pytest.mark.parametrize("mode", ["eager", "lazy", "compile"])
def test_each_mode_is_accepted_on_gaudi(finetune, mode):
    code, _, errors = finetune("validate", manifest_text(f"compute: {{accelerator: gaudi, gaudiMode: {mode}}}"))
    assert (code, errors) == (0, "")


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("compute: {gaudiMode: lazy}", "gaudiMode lazy is for accelerator gaudi alone"),
        ("compute: {accelerator: cpu, gaudiMode: eager}", "gaudiMode eager is for accelerator gaudi alone"),
        ("compute: {accelerator: gaudi, compile: true}", "choose with gaudiMode"),
        ("compute: {accelerator: gaudi, compile: false, gaudiMode: compile}", "choose with gaudiMode"),
        ("compute: {accelerator: gaudi}\n  training: {optimizer: adamw_bnb_8bit}", "adamw_bnb_8bit has no kernels"),
        ("compute: {accelerator: gaudi}\n  training: {optimizer: paged_adamw_32bit}", "use adamw"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cure(finetune, lines, words):
    code, _, errors = finetune("validate", manifest_text(lines))
    assert code == 1
    assert words in errors
