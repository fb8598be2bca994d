import json
import re

import pytest

from tests.support.environment import ROOT
from tests.support.specs import manifest
from tests.support.verdicts import ACCEPTED, REFUSED, manifest_text

PLAIN = manifest_text("trigger: café")
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SHOWN = [
    text for page in MANUAL for text in re.findall(r"```yaml\n(apiVersion: finetune.*?)```", page.read_text(), re.S)
]


@pytest.mark.parametrize("line", ACCEPTED)
def test_it_accepts_what_the_api_server_accepts(finetune, line):
    code, _, errors = finetune("validate", manifest_text(line))
    assert (code, errors) == (0, "")


@pytest.mark.parametrize(("line", "words"), REFUSED.items())
def test_it_refuses_what_the_api_server_refuses_and_names_the_field(finetune, line, words):
    code, _, errors = finetune("validate", manifest_text(line))
    assert code == 1
    assert words in errors


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("dataset: {uri: hf://a/b, systemPrompt: Be brief, politely.}", "politely."),
        ("lora:", "Write `lora: {}`"),
        ("training: {extraArgs: {learning_rate: 1}}", "set training.learningRate instead"),
        ("compute: {extraArgs: {adam_beta1: 0.8}}", "move it to training.extraArgs"),
        ("podTemplate: {nodeSelector: {a: b}}", "move it under spec"),
        ("podTemplate: {spec: {containers: [{name: pytorch}]}}", "name it trainer"),
        ("podTemplate: {spec: {volumes: {name: a}}}", "podTemplate.spec.volumes is"),
        ("deepspeed: {config: {gradient_clipping: 5}}", "training.maxGradNorm is 1.0"),
    ],
)
def test_it_refuses_what_only_the_operator_can_see(finetune, line, words):
    code, _, errors = finetune("validate", manifest_text(line))
    assert code == 1
    assert words in errors


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        f"# a comment\n---\n{PLAIN}---\n",
        json.dumps(manifest(trigger="café"), indent="\t"),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [manifest(trigger="café")]}),
    ],
    ids=["bom", "utf-16", "crlf", "separators", "json", "list"],
)
def test_a_manifest_as_people_save_it_renders_like_the_clean_one(finetune, saved):
    assert finetune("render", saved) == finetune("render", PLAIN)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "holds no FineTuneJob"),
        ("just words", "has no kind"),
        (PLAIN.replace("  model", "\tmodel"), "Indent with plain spaces"),
        (PLAIN.encode("cp1252"), "line 8 is not UTF-8"),
        (PLAIN.replace("FineTuneJob", "FinetuneJob"), "write FineTuneJob"),
        (manifest_text("lora: {}", name="Llama_3"), "no Kubernetes name"),
        (manifest_text("lora: {}", name="a" * 64), "63 characters"),
        (manifest_text("training: {learningRate: .nan}"), "spec.training.learningRate is nan, which is no number"),
        ("[" * 100_000, "nested too deeply"),
        ("- " * 200_000, "nested too deeply"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "anchors repeat"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_file_that_is_no_manifest_gets_its_cause_as_json_too(finetune, text, words):
    code, output, _ = finetune("validate", text, "-o", "json")
    (verdict,) = json.loads(output)
    assert (code, verdict["valid"]) == (1, False)
    assert words in verdict["errors"][0]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            "training: {extraArgs: {adam_bta1: 0.8}}",
            "adam_bta1 is no field of TRL's SFTConfig. Did you mean adam_beta1?",
        ),
        ("compute: {extraArgs: {ld_alpha: 1}}", "compute.extraArgs.ld_alpha is 1: it changes the result"),
        ("training: {extraArgs: {ld_alpha: 1}}", "ld_alpha is no field of TRL's SFTConfig"),
        ("lora: {extraArgs: {useDora: true}}", "is no field of PEFT's LoraConfig. Did you mean use_dora?"),
        ("model: {uri: 'https://huggingface.co/org/m-7B'}", "is a web page of the Hub. Write hf://org/m-7B."),
        ("model: {uri: 'https://hf.co/org/m/tree/v2'}", "Write hf://org/m, with revision: v2."),
        ("model: {uri: huggingface.co/org/m}", "Write hf://org/m."),
        ("model: {uri: org/m}", "If it is on the Hub, write hf://org/m;"),
        ("dataset: {uri: 'https://huggingface.co/datasets/org/d/viewer/default/train?row=1'}", "Write hf://org/d."),
        ("dataset: {uri: 'https://huggingface.co/datasets/org/d/blob/main/a/b.csv'}", "hf://datasets/org/d/a/b.csv."),
    ],
)
def test_a_mistake_that_would_wait_for_prepare_is_named_at_once(finetune, line, words):
    code, _, errors = finetune("validate", manifest_text(line))
    assert code == 1
    assert words in errors


@pytest.mark.parametrize(
    "line",
    [
        "dataset: {uri: 'https://huggingface.co/datasets/org/d/resolve/main/a.csv'}",
        "method: dpo\n  training: {extraArgs: {ld_alpha: 1}}",
        "image: example.com/mine:1\n  training: {extraArgs: {of_a_later_trl: 1}}",
    ],
)
def test_what_only_resembles_such_a_mistake_is_valid(finetune, line):
    assert finetune("validate", manifest_text(line))[0] == 0


def test_a_wrong_call_exits_2(finetune):
    assert finetune("validate", PLAIN, "-o", "xml")[0] == 2


EXAMPLES = [path.read_text() for path in sorted(ROOT.glob("examples/**/*.yaml"))]


@pytest.mark.parametrize("text", [text for text in EXAMPLES if "\nkind: FineTuneJob" in text] + SHOWN, ids=lambda _: "")
def test_every_manifest_in_the_examples_and_the_manual_is_valid(finetune, text):
    code, _, errors = finetune("validate", text)
    assert (code, errors) == (0, "")
