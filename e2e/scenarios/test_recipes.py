"""Each recipe's twin trains to the end, and a job with no shared disk survives on a bucket.

A twin has a tiny model, local servers for its stores and CPU ranks. Every option that a CPU allows is the recipe's.
"""

import json
import os
import shutil
import time
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import pyarrow as pa
import pyarrow.parquet
import pytest

from e2e.support.kubectl import kubectl, nodes
from e2e.support.project import TINY, Job
from finetune_api.spec.uris import parse_uri
from finetune_cli.manifest.kubectl_yaml import read_documents
from finetune_trainer.runtime.files import files_in
from finetune_trainer.stores.locations import connect
from finetune_trainer.stores.transfers import download_files, upload_files
from tests.support import servers, ytsaurus_stand_in
from tests.support.environment import QUIET, ROOT
from tests.support.families import FAMILIES
from tests.support.hub_stand_in import hub_server
from tests.support.pictures import write_colour_rows
from tests.support.run_folders import assert_same_run
from tests.support.specs import env
from tests.support.tiny_model import pairs, write_jsonl

pytestmark = pytest.mark.scenario(name="recipes")

RECIPES = {path.stem: path for path in sorted(ROOT.glob("examples/recipes/*.yaml"))}
HUB_TOKEN = "hf_write_for_the_twins"
FAMILY_OF = {
    "Qwen/Qwen3.5-9B": "Qwen3.5",
    "google/gemma-3-27b-it": "Gemma 3",
    "openai/gpt-oss-20b": "gpt-oss",
    "Qwen/Qwen3-VL-8B-Instruct": "Qwen3-VL",
}
ZERO_3_FILE = {
    "bf16": {"enabled": "auto"},
    "zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}, "reduce_bucket_size": "auto"},
    "gradient_accumulation_steps": "auto",
    "train_batch_size": "auto",
}


@pytest.fixture(scope="module")
def world(project, tmp_path_factory):
    if "CLUSTER_HOST" not in os.environ:
        pytest.skip("only the native cluster's pods reach servers on this machine")
    host, folder = os.environ["CLUSTER_HOST"], tmp_path_factory.mktemp
    with ExitStack() as stack:
        world = SimpleNamespace(
            host=host,
            s3=stack.enter_context(servers.minio(folder("minio"), host)),
            gcs=stack.enter_context(servers.gcs_emulator(folder("gcs"), host)),
            mlflow=stack.enter_context(servers.mlflow_server(folder("mlflow"), host)),
            hub=stack.enter_context(servers.serving(hub_server(folder("hub"), host))),
            yt=stack.enter_context(servers.serving(ytsaurus_stand_in.ytsaurus_server(folder("yt"), host))),
        )
        stock(world, project)
        yield world


def bucket(world):
    with mock.patch.dict(os.environ, world.s3.variables):
        return connect("s3://bucket")


def stock(world, project):
    """Puts small models and rows of the right shape where the recipes look for the real ones."""
    hub, rows = world.hub.root, pairs(70)
    for name in ("meta-llama/Llama-3.2-1B-Instruct", "NousResearch/Llama-2-7b-chat-hf"):
        shutil.copytree(project.disk / "model", hub / "models" / name)
    for name in ("mistralai/Mistral-7B-v0.3", "codellama/CodeLlama-70b-hf"):
        shutil.copytree(project.disk / "base", hub / "models" / name)
    (hub / "models/meta-llama/Llama-3.2-1B-Instruct/.gated").write_text(HUB_TOKEN)
    for name, family in FAMILY_OF.items():
        FAMILIES[family].build(hub / "models" / name)
    models = project.add_claim("models")
    for name in ("Llama-2-7b-chat-hf", "Llama-2-70b-chat-hf"):
        shutil.copytree(project.disk / "model", models / name)
    project.add_claim("model-cache")

    def turns(row):
        return [{"role": "user", "content": row["prompt"]}, {"role": "assistant", "content": row["completion"]}]

    tables = {
        "trl-lib/Capybara": [{"messages": turns(row), "num_turns": 2} for row in rows],
        "timdettmers/openassistant-guanaco": [
            {"text": "### Human: {prompt}### Assistant: {completion}".format(**row)} for row in rows
        ],
        "tatsu-lab/alpaca": [
            {"instruction": "say", "input": row["prompt"] * (index % 2), "output": row["completion"], "text": ""}
            for index, row in enumerate(rows)
        ],
    }
    for name, table in tables.items():
        (hub / "datasets" / name / "data").mkdir(parents=True)
        for split, part in (("train", table[:64]), ("test", table[64:])):
            pa.parquet.write_table(
                pa.Table.from_pylist(part), hub / f"datasets/{name}/data/{split}-00000-of-00001.parquet"
            )

    coder = [{"system_prompt": "here", "question": row["prompt"], "response": row["completion"]} for row in rows]
    for split, part in (("train", coder[:64]), ("test", coder[64:])):
        bucket(world).write(f"my-corpora/dolphin-coder/{split}.jsonl", "\n".join(map(json.dumps, part)).encode())
    receipts = write_colour_rows(project.disk / "receipts/train.jsonl", 40).parent
    upload_files(receipts, files_in(receipts), bucket(world), "my-corpora/receipts", "saving")
    (world.yt.root / "home/samples").mkdir(parents=True)
    write_jsonl(world.yt.root / "home/samples/shakespeare", [{"text": row["completion"]} for row in rows])
    world.yt.tables.add("//home/samples/shakespeare")

    secrets = {
        "hf": {"token": HUB_TOKEN},
        "aws": world.s3.variables,
        "yt": {"token": ytsaurus_stand_in.TOKEN},
        "databricks": {"MLFLOW_TRACKING_TOKEN": "not-checked-by-this-server"},
    }
    for name, values in secrets.items():
        project.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values})
    project.kubectl("create", "configmap", "zero3-70b", f"--from-literal=ds.json={json.dumps(ZERO_3_FILE)}")
    project.kubectl("create", "serviceaccount", "gcs-writer")
    kubectl("label", "nodes", *nodes(), "pool=gpu-h100", "--overwrite")


def twin_of(recipe, world):
    text = json.dumps(recipe).replace("s3://", "s3://bucket/").replace("gs://", "gs://bucket/")
    twin = json.loads(text.replace("yt.example.com", f"{world.host}:{world.yt.server_port}"))
    spec, compute = twin["spec"], twin["spec"]["compute"]
    several_nodes = compute.get("nodes", 1) > 1
    for field in ("deviceMemory", "memory", "scratch", "attention", "gaudiMode"):
        compute.pop(field, None)
    compute |= {"accelerator": "cpu", "cpu": "50m", "nodes": 1 + several_nodes, "devicesPerNode": 2 - several_nodes}
    if spec["training"].get("precision") == "fp16":
        del spec["training"]["precision"]
    if "mlflow" in spec.get("reporting", {}):
        spec["reporting"]["mlflow"]["uri"] = world.mlflow.url
    spec["cpuPodTemplate"] = TINY["cpuPodTemplate"]
    hub = f"http://{world.host}:{world.hub.server_port}"
    spec["env"] = spec.get("env", []) + env(
        HF_ENDPOINT=hub, HF_UPDATE_DOWNLOAD_COUNTS=0, **QUIET, **world.gcs.variables
    )
    return twin


@pytest.fixture(scope="module")
def twins(project, world, training_operator):
    jobs = {name: Job(project, twin_of(read_documents(str(path))[0], world)) for name, path in RECIPES.items()}
    for job in jobs.values():
        project.apply(job.manifest)
    return jobs


@pytest.mark.parametrize("name", RECIPES)
def test_the_api_server_takes_the_recipe_and_its_twin_trains_to_the_end(project, twins, name):
    project.kubectl("create", "--dry-run=server", "-n", "default", "-f", RECIPES[name])
    status = twins[name].reaches("Succeeded", seconds=900)
    print(f"\n{name}: {json.dumps(status['result'])}")
    assert status["result"]["steps"] == status["facts"]["totalSteps"]
    assert "lastFailure" not in status


def test_what_the_twins_published_is_there(twins, world, monkeypatch):
    import mlflow

    results = {name: job.reaches("Succeeded")["result"] for name, job in twins.items()}
    assert (world.hub.root / "models/my-org/mistral-7b-guanaco/model.safetensors").exists()
    assert bucket(world).info(f"{parse_uri(results['codellama-70b-lora-s3']['uri']).path}/model.safetensors")
    assert list(world.yt.root.glob("home/models/shakespeare/*/adapter/adapter_model.safetensors"))
    assert list(
        twins["codellama-70b-lora-s3"].project.disk.parent.glob("*model-cache/hub/*/snapshots/*/model.safetensors")
    )

    mlflow.set_tracking_uri(world.mlflow.url)
    result = results["llama-1b-full-mlflow"]
    steps = [each.step for each in mlflow.MlflowClient().get_metric_history(result["mlflowRunId"], "loss")]
    assert sorted(steps) == [10, 20, 30, 40, 50, 60]
    served = mlflow.pyfunc.load_model(f"models:/main.default.llama_1b_capybara/{result['registeredVersion']}")
    (answer,) = served.predict({"messages": [{"role": "user", "content": "say red"}], "max_tokens": 5})
    assert answer["choices"][0]["message"]["role"] == "assistant"


def test_zero_3_on_private_disks_survives_an_eviction_and_a_minute_without_its_bucket(project, world, tmp_path):
    def start(name, slow):
        return project.start_faulty(
            name,
            slow=slow,
            runName=name,
            training={"maxSteps": 30, "globalBatchSize": 2},
            output={"uri": "s3://bucket/runs"},
            compute={"nodes": 2},
            deepspeed={"stage": 3},
            checkpoints={"everySteps": 4},
            reporting={"mlflow": {"uri": world.mlflow.url}},
            secrets={"s3": {"name": "aws"}},
            stallSeconds=40,
        )

    undisturbed, job = start("calm", None), start("stormy", 2)
    job.passes_step(2)
    job.project.evict(job.pods()[1]["metadata"]["name"])
    step = job.wait(lambda status: "Attempt 2 is training, resumed" in status["message"])["progress"]["step"]
    undisturbed.reaches("Succeeded")
    job.passes_step(step + 1)
    world.s3.stop()
    time.sleep(60)
    assert job.status()["phase"] == "Running"
    world.s3.start()
    job.hurry()

    status = job.reaches("Succeeded")
    assert (status["run"]["attempt"], status["run"]["failures"], status["run"]["lostSteps"]) == (2, 0, 0)
    store = bucket(world)
    sizes = {name: info.size for name, info in store.files("runs").items()}
    download_files(store, sizes, tmp_path / "runs", "fetching", source="runs")
    assert_same_run(tmp_path / "runs/stormy", tmp_path / "runs/calm")
    assert "); trying again in" in (tmp_path / "runs/stormy/logs/attempt-2/rank-0.log").read_text()

    import mlflow

    client = mlflow.MlflowClient(world.mlflow.url)
    (run,) = client.search_runs([client.get_experiment_by_name("stormy").experiment_id])
    assert sorted(each.step for each in client.get_metric_history(run.info.run_id, "loss")) == list(range(1, 31))
