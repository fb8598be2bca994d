import json

from finetune_cli.manifest.kubectl_yaml import read_documents
from tests.support.verdicts import manifest_text


def test_it_prints_prepare_and_the_first_attempt_with_the_deepspeed_config(finetune):
    _, output, _ = finetune("render", manifest_text("deepspeed: {stage: 3}"), "-o", "json")
    objects = json.loads(output)["items"]
    assert [each["kind"] for each in objects] == [
        "ConfigMap",
        "Job",
        "ConfigMap",
        "NetworkPolicy",
        "Service",
        "StatefulSet",
    ]
    assert json.loads(objects[2]["data"]["deepspeed.json"])["zero_optimization"]["stage"] == 3


def test_text_that_looks_like_something_else_stays_text_in_its_yaml(finetune, tmp_path):
    text = manifest_text("env: [{name: A, value: '2e-5'}, {name: B, value: 'n'}, {name: C, value: '0o7'}]")
    (tmp_path / "rendered.yaml").write_text(finetune("render", text)[1])
    assert (
        read_documents(str(tmp_path / "rendered.yaml"))
        == json.loads(finetune("render", text, "-o", "json")[1])["items"]
    )
