"""On two pods under ZeRO-3, and through an eviction, a model learns what only the images can tell."""

import json

import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from tests.support.families import FAMILIES
from tests.support.pictures import QUESTION, write_colour_rows
from tests.support.run_folders import assert_same_run

pytestmark = pytest.mark.scenario(name="vision")

COLOURS = {
    "model": {"uri": "pvc://disk/vision"},
    "dataset": {"uri": "pvc://disk/colours.jsonl", "eval": {"uri": "pvc://disk/unseen.jsonl"}},
    "lora": {"modulesToSave": ["lm_head"]},  # a random model's says little
    "training": {"globalBatchSize": 6, "maxSteps": 150, "learningRate": 0.005},
    "compute": {"nodes": 2},
    "deepspeed": {"stage": 3},
    "output": {"merge": True},
}


def right_answers(model_folder, rows):
    """As a server would ask, with nothing but the folder's own files."""
    model, processor = (
        AutoModelForImageTextToText.from_pretrained(model_folder),
        AutoProcessor.from_pretrained(model_folder),
    )
    right = 0
    for row in map(json.loads, rows.read_text().splitlines()):
        parts = [
            {"type": "image", "image": Image.open(rows.parent / row["images"][0])},
            {"type": "text", "text": QUESTION},
        ]
        options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
        inputs = processor.apply_chat_template([{"role": "user", "content": parts}], **options)
        with torch.no_grad():
            answer = model.generate(**inputs, max_new_tokens=12, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        right += processor.decode(answer, skip_special_tokens=True).strip() == row["completion"]
    return right


def test_a_model_learns_the_colours_of_images_through_an_eviction(project):
    base = FAMILIES["Qwen3-VL"].build(project.disk / "vision")
    (base / "model.safetensors").chmod(0o644)
    write_colour_rows(project.disk / "colours.jsonl", 60)
    unseen = write_colour_rows(project.disk / "unseen.jsonl", 30, seed=1)

    job = project.start("colours", **COLOURS)
    job.passes_step(5)
    job.project.evict(job.pods()[1]["metadata"]["name"])
    status = job.reaches("Succeeded")
    run, before, after = status["run"], right_answers(base, unseen), right_answers(job.folder() / "model", unseen)
    print(f"\nOf 30 unseen images, {before} were named rightly before, and {after} after. {status['result']}")
    assert (status["plan"]["stage"], run["disruptions"], run["failures"], run["lostSteps"]) == (3, 1, 0, 0)
    assert (status["facts"]["images"], before) == (60, 0) and after >= 29
    assert "Tokens of images" in (job.folder() / "report.html").read_text()

    undisturbed = project.start("undisturbed", **COLOURS | {"output": {"uri": "pvc://disk/other-runs"}})
    undisturbed.reaches("Succeeded")
    assert_same_run(job.folder(), undisturbed.folder())
