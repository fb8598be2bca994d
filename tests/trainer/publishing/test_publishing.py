"""The alias, the Hub and the trackers, after real training."""

import json

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM

from finetune_api.reasons import JobError
from finetune_api.status.reports import Result
from finetune_trainer.publishing.alias import point_alias
from finetune_trainer.run.deliveries import note_delivery
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import MetricsLine
from tests.support.local_runs import finish, start
from tests.support.run_folders import losses
from tests.support.servers import free_port, mlflow_server
from tests.support.specs import env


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

    models = AutoModelForCausalLM.from_pretrained(pushed), AutoPeftModelForCausalLM.from_pretrained(folder / "adapter")
    assert torch.allclose(*(each.eval()(torch.arange(5, 25)[None]).logits for each in models), atol=1e-4)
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
        mlflow.set_registry_uri(mlflow_settings["uri"])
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
