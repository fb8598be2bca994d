"""Rows with images give the tokens and the loss that a server's own processor would, on any layout."""

import itertools
import json

import pytest
import torch
from PIL import Image
from transformers import AutoProcessor, AutoTokenizer

from finetune_api.status.plan import Hardware
from finetune_trainer.data.chat.answer_text import AnswerText
from finetune_trainer.data.tokens.token_files import TRAIN_FILE, read_batches
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.progress import read_metrics
from tests.support.evaluating import complete, job_named, rows_of, scores_of
from tests.support.families import FAMILIES
from tests.support.forked_ranks import outcome_of
from tests.support.pictures import QUESTION, write_colour_rows
from tests.support.run_folders import cut_back_to

ROWS = 6
RUN = {
    "model": {"uri": "./family"},
    "dataset": {"uri": "./colours.jsonl", "maxLength": 8192},
    "training": {
        "globalBatchSize": ROWS,
        "maxSteps": 4,
        "learningRate": 0.01,
        "extraArgs": {"router_aux_loss_coef": 0.0},
    },
    "checkpoints": {"everySteps": 2, "keep": 9},
    "reporting": {"everySteps": 1},
}
WHOLE = {"compute": {"microBatchSize": ROWS}}
# Its micro batches have no image, one or two, and its ranks seldom the same.
SPLIT = {"compute": {"devicesPerNode": 2, "microBatchSize": 1, "gradientCheckpointing": True}}
ZERO_3 = SPLIT | {"deepspeed": {"stage": 3}}
WITH_TOWERS = [
    pytest.param(name, marks=() if name == "Qwen3-VL" else pytest.mark.models)
    for name, family in FAMILIES.items()
    if family.vision
]


def none_one_or_two(number, colour, name):
    return {"images": [name, "photos/colours-0.png"][: [1, 0, 2, 1, 0, 0][number]]}


@pytest.fixture
def losses_of(ranks, job_file):
    pods = itertools.count()

    def run(name, resumed_from=None, **changes):
        job = job_file(pod=f"pod-{next(pods)}", **RUN, **changes).model_copy(update={"run_name": name})
        if resumed_from:
            cut_back_to(RunFolder(job), resumed_from)
        channel = ranks(job)
        log = "".join(path.read_text() for path in channel.folder.glob("*.log"))
        assert outcome_of(channel).kind == "Succeeded", log
        return [line.loss for line in read_metrics(RunFolder(job)) if line.step]

    return run


def first_loss_by_the_processor(here, family):
    """Also checks that the prepared tokens begin with the processor's own for the question."""
    processor, model = AutoProcessor.from_pretrained("family"), family.auto_class.from_pretrained("family")
    prepared = [row for batch in read_batches(here / "runs/whole/prepared" / TRAIN_FILE) for row in batch.to_pylist()]
    loss = tokens = 0
    for line, ours in zip((here / "colours.jsonl").read_text().splitlines(), prepared, strict=True):
        parts = [{"type": "image", "image": Image.open(name)} for name in json.loads(line)["images"]]
        question = [{"role": "user", "content": [*parts, {"type": "text", "text": QUESTION}]}]
        options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
        inputs = dict(processor.apply_chat_template(question, **options).to(torch.float32))
        asked = inputs["input_ids"][0].tolist()
        assert ours["input_ids"][: len(asked)] == asked
        assert set(ours["labels"][: len(asked)]) == {-100}
        for name in [name for name in inputs if name.endswith("type_ids")]:
            inputs[name] = torch.nn.functional.pad(inputs[name], (0, len(ours["input_ids"]) - len(asked)))
        ids, labels = torch.tensor([ours["input_ids"]]), torch.tensor(ours["labels"][1:])
        with torch.no_grad():
            logits = model(**inputs | {"input_ids": ids, "attention_mask": torch.ones_like(ids)}).logits[0, :-1]
        loss += torch.nn.functional.cross_entropy(logits, labels, reduction="sum").item()
        tokens += int((labels >= 0).sum())
    return loss / tokens


@pytest.mark.parametrize("name", WITH_TOWERS)
def test_the_loss_is_the_processor_s_own_on_any_layout_and_after_a_resume(losses_of, here, name):
    FAMILIES[name].build(here / "family")
    write_colour_rows(here / "colours.jsonl", ROWS, row_of=none_one_or_two)
    whole = losses_of("whole", lora={}, **WHOLE)
    assert whole[0] == pytest.approx(first_loss_by_the_processor(here, FAMILIES[name]), abs=1e-4)
    assert losses_of("whole", resumed_from=2, lora={}, **ZERO_3) == pytest.approx(whole, abs=1e-3)


@pytest.mark.models
@pytest.mark.parametrize("layout", [SPLIT, ZERO_3], ids=["ddp", "zero-3"])
@pytest.mark.parametrize("tuning", [{}, {"lora": {"modulesToSave": ["merger"]}}], ids=["full", "with-the-projector"])
def test_other_weights_train_alike_on_any_layout(losses_of, here, layout, tuning):
    FAMILIES["Qwen3.5"].build(here / "family")
    write_colour_rows(here / "colours.jsonl", ROWS, row_of=none_one_or_two)
    whole = losses_of("whole", **tuning, **WHOLE)
    assert losses_of("whole", resumed_from=2, **tuning, **layout) == pytest.approx(whole, abs=1e-3)


@pytest.mark.parametrize("name", ["Gemma 3", pytest.param("Qwen3-VL", marks=pytest.mark.models)])
def test_dpo_prefers_by_the_image_on_any_layout(losses_of, here, name):
    def pair(number, colour, name):
        return none_one_or_two(number, colour, name) | {"completion": None, "chosen": colour, "rejected": "pink"}

    FAMILIES[name].build(here / "family")
    write_colour_rows(here / "colours.jsonl", ROWS, row_of=pair)
    whole = losses_of("whole", method="dpo", **WHOLE)
    assert whole[0] == pytest.approx(0.6931, abs=1e-3) and whole[-1] < 0.6
    assert losses_of("split", method="dpo", **ZERO_3) == pytest.approx(whole, abs=1e-3)


@pytest.mark.parametrize("split", [False, pytest.param(True, marks=pytest.mark.models)])
def test_an_evaluation_shows_the_model_each_rows_images(here, ranks, split):
    family = FAMILIES["Qwen3-VL"]
    family.build(here / "family")
    write_colour_rows(here / "colours.jsonl", ROWS, row_of=none_one_or_two)
    changes = (
        RUN
        | (ZERO_3 if split else {})
        | {"dataset": RUN["dataset"] | {"eval": {"uri": "./colours.jsonl", "overlap": "keep"}}}
    )
    job = job_named("run", evaluation={"maxNewTokens": 3}, **changes)
    outcome = complete(ranks, job, hardware=Hardware(device_bytes=1) if split else None)
    assert scores_of(outcome)["evalLoss"].base == pytest.approx(outcome.result.base_eval_loss, abs=1e-4)

    processor, model = AutoProcessor.from_pretrained("family"), family.auto_class.from_pretrained("family")
    for line, row in zip((here / "colours.jsonl").read_text().splitlines(), rows_of("run"), strict=True):
        parts = [{"type": "image", "image": Image.open(name)} for name in json.loads(line)["images"]]
        turns = [{"role": "user", "content": [*parts, {"type": "text", "text": QUESTION}]}]
        options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
        inputs = processor.apply_chat_template(turns, **options)
        ids = model.generate(**inputs, max_new_tokens=3, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        assert row["base"] == AnswerText(AutoTokenizer.from_pretrained("family")).decode(ids.tolist()).strip()
