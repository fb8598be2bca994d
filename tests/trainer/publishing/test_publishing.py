"""Merging, the alias, the Hub and the trackers, after real training."""

import itertools
import json

import pytest
import torch
from peft import AutoPeftModelForCausalLM, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from finetune_api.reasons import JobError
from finetune_api.spec.output import Mlflow
from finetune_api.status.reports import Result, Score
from finetune_trainer.models.adapters.lora import lora_config
from finetune_trainer.models.loading.model import grow_embeddings
from finetune_trainer.publishing import merge
from finetune_trainer.publishing.alias import point_alias
from finetune_trainer.run.deliveries import note_delivery
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import MetricsLine
from finetune_trainer.tracking.base import parameters_of, scores_of
from finetune_trainer.tracking.mlflow_run import experiment_name
from tests.support.local_runs import finish, start
from tests.support.run_folders import losses
from tests.support.servers import free_port, mlflow_server
from tests.support.specs import env

IDS = torch.arange(5, 25)[None]


def logits(model):
    with torch.no_grad():
        return model.eval()(IDS).logits


def other_architecture(here, kind, **shape):
    config = AutoConfig.for_model(kind, vocab_size=340, bos_token_id=0, eos_token_id=1, **shape)
    AutoModelForCausalLM.from_config(config).save_pretrained(here / "model")


CASES = ["plain", "added tokens", "embedding adapter", "tied embedding adapter", "gpt2"]
BY_LAYER = {"use_dora": True, "rank_pattern": {"q_proj": 4}, "bias": "all"}


@pytest.mark.parametrize(("case", "extra"), [("experts", {}), *itertools.product(CASES, [{}, BY_LAYER])], ids=str)
def test_the_merged_model_gives_the_adapters_logits(prepare, job_file, here, monkeypatch, case, extra):
    changes = {"lora": {"targetModules": ["embed_tokens", "q_proj"]} if "embedding" in case else {}}
    changes["lora"]["extraArgs"] = extra
    if case == "added tokens":
        changes["tokenizer"] = {"addTokens": ["<tool>"]}
    elif case == "embedding adapter":
        changes["model"] = {"uri": "./base"}
    elif case == "gpt2":
        other_architecture(here, "gpt2", n_embd=32, n_layer=2, n_head=2)
    elif case == "experts":
        other_architecture(
            here, "mixtral", hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_local_experts=2
        )
    prepare(**changes)
    job = job_file(**changes)
    record = RunFolder(job).prepared_record()
    model = AutoModelForCausalLM.from_pretrained(job.spec.model.uri)
    if added := record.tokenizer.added_ids:
        grow_embeddings(model, added)
    tuned = get_peft_model(model, lora_config(job.spec.lora, model, train_embeddings=bool(added)))
    for weight in tuned.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.1)
    tuned.save_pretrained(here / "adapter", save_embedding_layers=False)

    monkeypatch.setattr(merge, "SHARD_BYTES", 50_000)
    files = list(merge.merge_adapter(job, record, Result(steps=1, train_loss=1), here / "adapter", here / "merged"))
    assert sorted(files) == sorted((here / "merged").iterdir())
    assert torch.allclose(logits(AutoModelForCausalLM.from_pretrained(here / "merged")), logits(tuned), atol=1e-4)
    assert (here / "merged/model.safetensors.index.json").exists(), "shard by shard"


def test_an_alias_leads_to_the_newest_whole_run_and_takes_no_folders_place(job_file, here):
    def finished(name, day):
        folder = RunFolder(job_file().model_copy(update={"run_name": name}))
        line = MetricsLine(step=1, total_steps=1, percent=100, update_time=f"2026-01-0{day}T00:00:00Z")
        folder.store.write("metrics.jsonl", line.model_dump_json().encode())
        folder.store.write("adapter/adapter_config.json", b"{}")
        note_delivery(folder, "adapter")
        folder.write_result(Result(steps=1, train_loss=1))
        return folder

    for folder in (finished("second", 2), finished("third", 3), finished("first", 1)):
        warnings = point_alias(folder, "latest")
    assert "latest stays at third, since that run finished later." in warnings[0].message
    assert str((here / "runs/latest").readlink()) == "third"
    with pytest.raises(JobError, match="is no alias"):
        point_alias(folder, "second")


@pytest.mark.parametrize(("token", "words"), [("", "needs a token"), ("hf_read", "may only read")])
def test_a_token_that_cannot_push_is_refused_before_training(prepare, hub, monkeypatch, token, words):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(JobError, match=words):
        prepare(output={"hub": {"repo": "org/tuned"}})


@pytest.mark.long
def test_a_tracker_that_is_down_costs_no_training_and_publishing_is_made_up_for_once(here, hub):
    from huggingface_hub import constants

    (here / "mlflow").mkdir()
    port = free_port("127.0.0.1")
    mlflow_settings = {"uri": f"http://127.0.0.1:{port}", "experiment": "it's ours", "registerAs": "main.default.tiny"}
    changes = {
        "lora": {},
        "dataset": {"packing": "whole", "maxLength": 64, "eval": {"uri": "./eval.jsonl"}},
        "compute": {"microBatchSize": 2},
        "output": {"merge": True, "alias": "latest", "hub": {"repo": "org/tuned"}},
        "reporting": {"mlflow": mlflow_settings, "tensorboard": {}, "wandb": {"project": "tiny"}},
        "evaluation": {"scorers": [{"type": "exactMatch"}], "maxNewTokens": 2},
        "env": env(
            HF_ENDPOINT=constants.ENDPOINT,
            HF_TOKEN="hf_write_token",
            WANDB_MODE="offline",
            WANDB_DIR=here,
            MLFLOW_HTTP_REQUEST_MAX_RETRIES=0,
        ),
    }
    log = finish(start(here, "published", **changes), code=1)
    folder, pushed = here / "runs/latest", hub / "models/org/tuned"
    assert "MLflow cannot be reached, and is tried again while training goes on" in log
    assert log.splitlines()[-1].startswith("PublishFailed: reporting.mlflow.registerAs")
    assert list(losses(folder)) == list(range(1, 13))

    adapter = logits(AutoPeftModelForCausalLM.from_pretrained(folder / "adapter"))
    assert torch.allclose(logits(AutoModelForCausalLM.from_pretrained(pushed)), adapter, atol=1e-4)
    assert (pushed / ".visibility").read_text() == "private"
    assert 'library_name: "transformers"' in (pushed / "README.md").read_text()
    (events,) = (folder / "tensorboard").iterdir()
    assert events.read_bytes().count(b"learningRate") == 12
    assert any(path.read_bytes().count(b"learningRate") >= 12 for path in here.glob("wandb/offline-*/*.wandb"))

    with mlflow_server(here / "mlflow", port=port):
        import mlflow

        result = finish(start(here, "published", **changes))
        assert result.items() <= json.loads((folder / "result.json").read_text()).items()
        assert result["uri"].endswith("/model")
        assert len((pushed / ".commits").read_text().split()) == 1
        assert (folder / "logs/attempt-1/rank-0.log").read_text().count("step 12/12") == 1

        mlflow.set_tracking_uri(mlflow_settings["uri"])  # a prepare of another test may have set its own
        client = mlflow.MlflowClient()
        run = client.get_run(result["mlflowRunId"])
        assert (run.info.status, run.data.params["lora.r"]) == ("FINISHED", "16")
        assert {each.step: each.value for each in client.get_metric_history(run.info.run_id, "loss")} == losses(folder)
        for score in result["scores"]:
            assert run.data.metrics[f"scores/{score['metric']}/base"] == score["base"]
        (events,) = (folder / "tensorboard").iterdir()
        assert events.read_bytes().count(b"scores/exactMatch/tuned") == 1
        served = mlflow.pyfunc.load_model(f"models:/main.default.tiny/{result['registeredVersion']}")
        (answer,) = served.predict({"messages": [{"role": "user", "content": "say red"}], "max_tokens": 5})
        assert answer["choices"][0]["message"]["role"] == "assistant"
        assert answer["usage"]["completion_tokens"] > 0


def test_every_json_key_gets_a_name_of_its_own_that_mlflow_takes():
    from mlflow.utils.validation import _validate_metric

    keys = ["team", "团队", "级别", "a b", "a_b", "a?b", "..", "", "a//b"]
    scores = [Score(metric=f"json/fields/{key}", tuned=1, rows=1) for key in keys]
    names = list(scores_of(Result.model_construct(scores=scores)))
    assert (len(names), names[2]) == (2 * len(keys), "scores/json/fields/团队/tuned")
    for name in names:
        _validate_metric(name, 1.0, 0, 0)


def test_a_signed_url_does_not_reach_a_tracker(prepare, job_file):
    prepare()
    record = RunFolder(job_file()).prepared_record()
    record.resolved["dataset"]["sources"] = [{"uri": "https://user:word@example.com/rows.csv?signature=x"}]
    assert parameters_of(record)["dataset.sources.0.uri"] == "https://example.com/rows.csv"


@pytest.mark.parametrize(
    ("uri", "experiment", "name"),
    [
        ("http://mlflow:5000", None, "job"),
        ("databricks", None, "/Shared/job"),
        ("databricks://profile", "support", "/Shared/support"),
        ("databricks", "/Users/team/support", "/Users/team/support"),
    ],
)
def test_an_experiment_on_databricks_is_a_path(uri, experiment, name):
    assert experiment_name(Mlflow(uri=uri, experiment=experiment), "job") == name
