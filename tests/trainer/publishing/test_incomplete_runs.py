"""Publishing a finished run whose files were since removed or cut."""

import os
import shutil

import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from finetune_api.reasons import JobError, Reason
from finetune_api.status.reports import Result
from finetune_trainer.publishing.publication import Publication
from finetune_trainer.run.deliveries import note_delivery
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.runtime.channel import AgentChannel


@pytest.fixture
def finished(prepare, job_file, here):
    """Leaves a finished run that asks for an alias, and returns the function that publishes it."""

    def leave(noted=True, **changes):
        changes["output"] = {"alias": "latest"} | changes.get("output", {})
        prepare(**changes)
        folder, model = RunFolder(job_file(**changes)), AutoModelForCausalLM.from_pretrained(here / "model")
        target = folder.local / folder.delivery
        (get_peft_model(model, LoraConfig()) if "lora" in changes else model).save_pretrained(target)
        AutoTokenizer.from_pretrained(here / "model").save_pretrained(target)
        if noted:
            note_delivery(folder, folder.delivery)
        folder.write_result(Result(steps=1, train_loss=1, uri=str(target)))
        return lambda: Publication(AgentChannel(here, here, os.getpid())).complete()

    return leave


@pytest.mark.parametrize(
    ("noted", "name", "size", "words"),
    [
        (True, "model", None, "model/ is gone"),
        (True, "model/tokenizer.json", None, "model/tokenizer.json is gone"),
        (True, "model/model.safetensors", 100, "model/model.safetensors has 100 bytes"),
        (True, "model/config.json", 100, "model/config.json is cut short"),
        (True, "result.json", None, "result.json is gone"),
        (False, "model", None, "model/ is gone"),
        (False, "model/model.safetensors", None, "model/model.safetensors is gone"),
    ],
)
def test_a_damaged_run_does_not_take_the_alias(finished, here, noted, name, size, words):
    publish, path = finished(noted), here / "runs/run" / name
    if size:
        os.truncate(path, size)
    else:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(JobError, match=words, check=lambda error: error.reason == Reason.RUN_FOLDER_DAMAGED):
        publish()
    assert not (here / "runs/latest").is_symlink()


@pytest.mark.parametrize("noted", [True, False])
def test_an_edited_config_is_no_damage(finished, here, noted):
    publish = finished(noted)
    (here / "runs/run/model/generation_config.json").write_text('{"do_sample": true}')
    publish()
    assert (here / "runs/latest/model/generation_config.json").read_text() == '{"do_sample": true}'


def test_a_merged_model_that_is_gone_is_merged_again_while_its_adapter_is_whole(finished, here):
    publish, weights = finished(lora={}, output={"merge": True}), here / "runs/latest/model/model.safetensors"
    publish()
    merged = weights.read_bytes()
    shutil.rmtree(weights.parent)
    publish()
    assert weights.read_bytes() == merged

    weights.unlink()
    (here / "runs/run/adapter/adapter_model.safetensors").unlink()
    with pytest.raises(JobError, match=r"adapter/adapter_model\.safetensors is gone"):
        publish()
