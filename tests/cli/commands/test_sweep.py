import pytest
import yaml

from finetune_cli.manifest.kubectl_yaml import parse_documents
from finetune_cli.manifest.validation import problems_of
from tests.support.command_line import command
from tests.support.evaluating import BASE
from tests.support.specs import manifest


def sweep(tmp_path, *settings, code=0, **changes):
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "rows"}, "data": {"a": "b"}}
    (path := tmp_path / "job.yaml").write_text(yaml.safe_dump_all([config_map, manifest("x" * 63, BASE, **changes)]))
    return command("sweep", path, *(f"--set={each}" for each in settings), code=code)


def test_sweep_prints_a_valid_job_for_each_combination(tmp_path):
    done = sweep(tmp_path, "training.learningRate=1e-4,3e-4", "lora.r=8,32", output={"alias": "latest"}, runName="a")
    config_map, *jobs = parse_documents("sweep", done.stdout)
    assert config_map["kind"] == "ConfigMap"
    assert [problems_of(job) for job in jobs] == [[]] * 4
    specs = [job["spec"] for job in jobs]
    assert [(each["training"]["learningRate"], each["lora"]["r"]) for each in specs] == [
        (1e-4, 8),
        (1e-4, 32),
        (3e-4, 8),
        (3e-4, 32),
    ]
    assert len({job["metadata"]["name"] for job in jobs}) == len({each["runName"] for each in specs}) == 4
    assert jobs[0]["metadata"]["name"].endswith("x-lr0-0001-r8")
    assert "alias" not in specs[0]["output"]
    assert "output.alias" in done.stderr


def test_sweep_takes_lists_and_null(tmp_path):
    _, *jobs = parse_documents("sweep", sweep(tmp_path, "lora={targetModules: [q_proj, v_proj]},null").stdout)
    assert [job["spec"].get("lora") for job in jobs] == [{"targetModules": ["q_proj", "v_proj"]}, None]


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("training.learningrate=1", "Did you mean learningRate"),
        ("lora.r=8,0", "With lora.r=0"),
        ("lora.r", "is not FIELD=A,B"),
        ("lora.r=[8", "no YAML"),
        ("evaluation.gate[3].atLeast=1", "no such place"),
        ("training.seed=" + ",".join(map(str, range(300))), "the limit is 256"),
    ],
    ids=lambda value: value[:20],
)
def test_sweep_refuses_and_prints_nothing(tmp_path, setting, complaint):
    done = sweep(tmp_path, setting, code=1)
    assert (complaint in done.stderr, done.stdout) == (True, "")
