"""Reading a run folder as a user's script would."""

import json

import pytest

from finetune_api.status.reports import Result
from finetune_trainer.run.checkpoints import CheckpointStore
from finetune_trainer.run.deliveries import note_delivery
from tests.support.tiny_model import largest_difference


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def losses(folder, key="loss"):
    return {line["step"]: line[key] for line in metrics(folder) if key in line}


def checkpoint_steps(folder):
    return sorted(int(path.parent.name.removeprefix("step-")) for path in folder.glob("checkpoints/*/commit.json"))


def weights_of(folder):
    return folder / "adapter" if (folder / "adapter").exists() else folder / "model"


def assert_same_run(folder, undisturbed, tolerance=0):
    """Bit for bit unless there is a tolerance, and with each step once."""
    assert [line["step"] for line in metrics(folder)] == [line["step"] for line in metrics(undisturbed)]
    for key in ("loss", "evalLoss"):
        assert losses(folder, key) == pytest.approx(losses(undisturbed, key), rel=0, abs=tolerance)
    difference = largest_difference(weights_of(folder), weights_of(undisturbed))
    assert difference <= tolerance, difference


def finish_without_training(folder):
    """The least that counts as a finished run."""
    weights = "adapter_model.safetensors" if folder.delivery == "adapter" else "model.safetensors"
    folder.store.write(f"{folder.delivery}/{weights}", b"weights")
    note_delivery(folder, folder.delivery)
    folder.write_result(Result(steps=1, train_loss=1))


def method_metric(folder, name):
    return {step: values[name] for step, values in losses(folder, "metrics").items()}


def cut_back_to(folder, step):
    """Leaves a finished run as it would be had it been lost after that step's checkpoint."""
    later = (f"checkpoints/step-{each}" for each in CheckpointStore(folder).steps() if each > step)
    for name in ("result.json", folder.delivery, *later):
        folder.store.remove(name)
