"""Images in every form and place give the same rows, and a bad one is named with its row."""

import base64
import csv
import io
import json
import re
import shutil
import zipfile

import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import Image

from finetune_api.reasons import JobError, Reason
from finetune_api.status.reports import Result
from finetune_trainer.data.images import decoding, fetching
from finetune_trainer.data.images.image_file import ImageReader
from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.export.folder import ServingFiles
from finetune_trainer.run.folder import RunFolder
from tests.support.families import FAMILIES
from tests.support.pictures import COLOURS, QUESTION, picture

RED = picture("red", (96, 64))
BASE64 = base64.b64encode(RED).decode()
DATA_URL = f"data:image/png;base64,{BASE64}"
IMAGE = f"<|vision_start|>{'<|image_pad|>' * 6}<|vision_end|>"
TEXT = f"<|im_start|>user\n{IMAGE}{QUESTION}<|im_end|>\n<|im_start|>assistant\nred<|im_end|>\n"
PAIR = {"prompt": QUESTION, "completion": "red"}
ASKED = {"type": "text", "text": QUESTION}


def chat(*content, **beside):
    question = {"role": "user", "content": content[0] if isinstance(content[0], str) else list(content)}
    return {"messages": [question | beside, {"role": "assistant", "content": "red"}]}


FORMS = {
    "a path": PAIR | {"image": "photos/red.png"},
    "a list": PAIR | {"Images": ["./photos/red.png"]},
    "a path from Windows": PAIR | {"image": "..\\data\\photos\\red.png"},
    "a list from pandas": PAIR | {"images": "['photos/red.png']"},
    "a data URL": PAIR | {"images": [DATA_URL]},
    "bare base64": PAIR | {"image": BASE64},
    "a tag": chat(f"<image>{QUESTION}") | {"images": ["photos/red.png"]},
    "LLaVA": chat(f"<image>\n{QUESTION}") | {"image": "photos/red.png"},
    "TRL": chat({"type": "image", "text": None, "index": 0}, ASKED) | {"images": ["photos/red.png"]},
    "transformers": chat({"type": "image", "path": "photos/red.png"}, ASKED),
    "OpenAI": chat({"type": "image_url", "image_url": {"url": DATA_URL, "detail": "low"}}, ASKED),
    "Anthropic": chat({"type": "image", "source": {"type": "base64", "data": BASE64}}, ASKED),
    "Vertex AI": chat({"fileData": {"mimeType": "image/png", "fileUri": "photos/red.png"}}, {"text": QUESTION}),
    "Bedrock": chat({"image": {"format": "png", "source": {"bytes": BASE64}}}, {"text": QUESTION}),
    "Ollama": chat(QUESTION, images=[BASE64]),
}


@pytest.fixture(scope="module")
def vision_model(tmp_path_factory):
    return FAMILIES["Qwen3-VL"].build(tmp_path_factory.mktemp("vision"))


@pytest.fixture
def settings(here, vision_model):
    """Writes the rows beside a folder of photos, and returns the changes to a job that reads them."""
    (here / "data/photos").mkdir(parents=True)
    (here / "data/photos/red.png").write_bytes(RED)
    (here / "data/photos/blue.png").write_bytes(picture("blue"))

    def write(*rows, dataset=None, **changes):
        (here / "data/rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return {
            "model": {"uri": str(vision_model)},
            "dataset": {"uri": "./data/rows.jsonl"} | (dataset or {}),
        } | changes

    return write


def assert_is_the_red_row(shown):
    assert {(each.text, each.trained, *each.images) for each in shown.examples} == {(TEXT, "red<|im_end|>\n", (96, 64))}
    assert [each.reason for each in shown.warnings if each.reason != "FewSteps"] == []


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_row(preview, settings, form):
    assert_is_the_red_row(shown := preview(**settings(FORMS[form])))
    assert (shown.images, shown.image_tokens) == (1, 6)


@pytest.mark.parametrize("uri", ["data", "data/*.jsonl", "data/rows.csv", "rows.parquet", "packed.zip", "hub"])
def test_every_kind_of_file_gives_the_same_row(preview, settings, here, hub, uri):
    changes = settings(PAIR | {"photo": "photos/red.png"}, dataset={"uri": f"./{uri}", "columns": {"images": "photo"}})
    if uri.endswith(".csv"):
        with (here / uri).open("w") as file:
            csv.writer(file).writerows([[*PAIR, "photo"], [*PAIR.values(), '["photos/red.png"]']])
    elif uri.endswith(".parquet"):
        pa.parquet.write_table(pa.Table.from_pylist([PAIR | {"photo": {"bytes": RED, "path": "gone.png"}}]), uri)
    elif uri.endswith(".zip"):
        with zipfile.ZipFile(uri, "w") as archive:
            for name in ("data/rows.jsonl", "data/photos/red.png"):
                archive.write(name)
        shutil.rmtree("data")
    elif uri == "hub":
        shutil.copytree("data", hub / "datasets/org/photos/data")
        changes["dataset"]["uri"] = "hf://datasets/org/photos/data/rows.jsonl"
    assert_is_the_red_row(preview(**changes))


def test_images_keep_their_order_and_are_kept_once(prepare, settings, job_file, here):
    two = chat("First <image>, then <image>?") | {"images": ["photos/blue.png", "photos/red.png"]}
    changes = settings(two, FORMS["OpenAI"], chat("No image"), dataset={"lossOn": "all"})
    facts = prepare(**changes).facts
    images = ImageReader(RunFolder(job_file(**changes)).prepared)
    assert [images[number].getpixel((0, 0)) for number in (0, 1)] == [COLOURS["blue"], COLOURS["red"]]
    with pytest.raises(ValueError, match="out of range"):  # the red one is stored once
        images[2]
    assert (facts.images, facts.image_tokens, facts.tokens - facts.learned_tokens) == (3, 16, 16)
    assert facts.shape.pixel_bytes == 10 * 4 * (3 * 2 * 16 * 16) * 4 and facts.shape.tower_bytes


@pytest.mark.parametrize(("indices", "widths"), [((1, 0), [96, 64]), ((0, 0), [64, 96])])
def test_parts_that_number_each_image_once_take_them_by_number(preview, settings, indices, widths):
    parts = [{"type": "image", "index": index} for index in indices]
    (row,) = preview(**settings(chat(*parts, ASKED) | {"images": ["photos/blue.png", "photos/red.png"]})).examples
    assert [width for width, _ in row.images] == widths


def test_a_row_is_never_cut_within_an_image(preview, settings):
    row = chat("a<image>") | {"images": ["photos/blue.png", "photos/red.png"]}
    row["messages"] += chat("<image>")["messages"]
    whole = preview(**settings(row)).examples[0].text
    crowded = chat(QUESTION) | {"images": ["photos/red.png"] * 9}
    shown = preview(**settings(row, crowded, dataset={"maxLength": 42}))
    assert shown.examples[0].text == whole[: whole.rindex("<|vision_start|>")] + "<|vision_start|>"
    assert shown.examples[0].images == [(64, 64)]
    assert "1 with images and a prompt that fill the first 42 tokens" in shown.warnings[0].message


def test_max_image_pixels_scales_down_and_never_up(preview, settings, here):
    (here / "data/large.jpg").write_bytes(picture("red", (960, 640), "JPEG"))
    rows = (PAIR | {"image": name} for name in ("large.jpg", "photos/blue.png"))
    shown = preview(**settings(*rows, dataset={"maxImagePixels": 96 * 64}))
    assert [each.images for each in shown.examples] == [[(96, 64)], [(64, 64)]]


def test_rows_that_differ_only_in_their_image_are_not_taken_for_repeats(preview, settings, here):
    (here / "data/green.png").write_bytes(picture("green"))
    rows = [PAIR | {"image": name} for name in ("green.png", "photos/blue.png")]
    shown = preview(**settings(*rows, dataset={"eval": {"rows": 1}}))
    assert "EvalRowsInTraining" not in [each.reason for each in shown.warnings]


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_an_image_is_read_as_a_person_sees_it():
    (on_its_side := Image.Exif())[0x0112] = 6
    assert decoding.pixels_of(picture(size=(8, 4), kind="JPEG", exif=on_its_side)).size == (4, 8)
    assert decoding.pixels_of(saved(Image.new("RGBA", (2, 2), (0, 0, 0, 0)))).getpixel((0, 0)) == (255, 255, 255)
    assert decoding.pixels_of(saved(Image.new("I;16", (2, 2), 100 * 257))).getpixel((0, 0)) == (100, 100, 100)
    assert decoding.pixels_of(saved(Image.new("CMYK", (2, 2), (0, 255, 255, 0)), "TIFF")).getpixel((0, 0)) == (
        255,
        0,
        0,
    )


ANSWER_WITH_AN_IMAGE = {"prompt": "a", "completion": [{"role": "assistant", "content": [{"image": "photos/red.png"}]}]}
STRAY = {"prompt": "<|image_pad|>", "completion": "a"}


@pytest.mark.parametrize(
    ("row", "changes", "words"),
    [
        (PAIR | {"image": "red.png"}, {}, "line 2: the image ./data/red.png does not exist. A path counts from"),
        (PAIR | {"image": "rows.jsonl"}, {}, "line 2: the image ./data/rows.jsonl is no JPEG, PNG"),
        (PAIR | {"image": base64.b64encode(RED[:60]).decode()}, {}, "line 2: an image in it is damaged"),
        (PAIR | {"image": "data:image/png,<svg>"}, {}, 'line 2 has "data:image/png,<svg>" for an image'),
        (PAIR | {"image": 7}, {}, "line 2 has 7 for an image"),
        (PAIR | {"image": "ftp://host/a.png"}, {}, "is on no known kind of store"),
        (PAIR | {"image": "pvc://other/a.png"}, {}, "is on a volume that the job does not name"),
        (PAIR | {"images": ["photos/red.png"] * 257}, {}, "line 2 has 257 images, and a row may have 256"),
        (PAIR | {"prompt": "<image><image>", "image": "photos/red.png"}, {}, "line 2 has 2 places for an image"),
        (PAIR | {"prompt": "<image>", "image": None}, {}, "line 2 has <image>, and no image for it"),
        (ANSWER_WITH_AN_IMAGE, {}, "line 2 has an image in an answer"),
        (STRAY, {}, "line 2 has <|image_pad|>, and no image for it"),
        (STRAY | {"literal_tags": True}, {}, "line 2 has <|image_pad|>, the model's token for an image, but no image"),
        (STRAY | {"image": "photos/red.png"}, {}, "line 2 has 1 images, and the chat template writes <|image_pad|> 2"),
        (PAIR, {"dataset": {"packing": "wrapped"}}, "line 1 has an image, and dataset.packing is wrapped"),
        (PAIR, {"dataset": {"columns": {"images": "imgae"}}}, 'columns.images is "imgae", and no row has an image'),
        (PAIR, {"model": {"uri": "./model"}, "dataset": {"columns": {"images": "image"}}}, "./model takes only text"),
    ],
)
def test_a_bad_image_is_named_with_its_row(preview, settings, row, changes, words):
    with pytest.raises(JobError) as refusal:
        preview(**settings(FORMS["a path"], row, **changes))
    assert words in refusal.value.message


@pytest.mark.parametrize(
    ("module", "limit", "words"),
    [(decoding, "MAX_IMAGE_PIXELS", "has more than 100 pixels"), (fetching, "MAX_IMAGE_BYTES", "is larger than")],
)
def test_an_image_past_a_limit_is_refused(preview, settings, monkeypatch, module, limit, words):
    monkeypatch.setattr(module, limit, 100)
    with pytest.raises(JobError, match=words):
        preview(**settings(FORMS["a path"]))


def test_images_that_would_be_left_out_are_warned_of(preview, settings):
    on_a_text_model = settings(FORMS["a path"], model={"uri": "./model"})
    assert re.search('"image" of dataset.uri.* takes only text', preview(**on_a_text_model).warnings[0].message)
    assert '"screen" of dataset.uri' in preview(**settings(PAIR | {"screen": DATA_URL})).warnings[0].message
    pa.parquet.write_table(pa.Table.from_pylist([PAIR | {"jpg": {"bytes": RED, "path": "a"}}] * 2), "rows.parquet")
    in_a_table = settings(dataset={"uri": "./rows.parquet", "eval": {"rows": 1, "overlap": "keep"}})
    assert '"jpg" of dataset.uri' in preview(**in_a_table).warnings[0].message
    assert '"file_name" of dataset.uri' in preview(**settings(PAIR | {"file_name": "red.png"})).warnings[0].message


def test_the_card_s_code_sends_an_image_as_training_did(prepare, settings, job_file, here):
    changes = settings(FORMS["a path"], dataset={"maxImagePixels": 20_000}, lora={})
    prepare(**changes)
    folder = RunFolder(job_file(**changes))
    (delivered := here / "delivered").mkdir()
    files = ServingFiles.of_run(folder.job, folder.prepared_record(), folder.prepared)
    files.write_for_adapter(delivered, Result(steps=1, train_loss=1))
    card, names = (delivered / "README.md").read_text(), {}
    assert "at most 20,000 pixels" in card
    assert json.loads((delivered / "prompting.json").read_text())["maxImagePixels"] == 20_000
    code = re.findall(r"```python\n(.*?)```", card, re.DOTALL)[-1].replace("YOUR QUESTION", QUESTION)
    exec(code.replace("path/to/this/folder", "delivered").replace("photo.jpg", "data/photos/red.png"), names)
    assert names["processor"].decode(names["inputs"]["input_ids"][0]) == TEXT.removesuffix("red<|im_end|>\n")


def test_a_model_with_no_processor_is_refused(preview, settings, here, vision_model):
    shutil.copytree(vision_model, here / "bare", ignore=shutil.ignore_patterns("processor_config.json"))
    with pytest.raises(JobError, match="has no processor for them", check=lambda e: e.reason == Reason.INVALID_MODEL):
        preview(**settings(FORMS["a path"], model={"uri": "./bare"}))


def test_a_token_with_no_embedding_is_refused(preview, here):
    config = json.loads((here / "model/config.json").read_text())
    (here / "model/config.json").write_text(json.dumps(config | {"vocab_size": 100}))
    with pytest.raises(JobError, match=r"line 1 has the token .* the model has no embedding for"):
        preview()


@pytest.mark.parametrize("family", [name for name, each in FAMILIES.items() if each.processor and "MoE" not in name])
def test_blank_images_take_the_tokens_of_real_ones(family, job_file, tmp_path):
    processor = ImageProcessor(job_file().spec, FAMILIES[family].build(tmp_path / "vision"))
    sizes = ((640, 480), (3, 112), (100, 100))
    real = processor._process([[Image.new("RGB", size, "red") for size in sizes]])["input_ids"][0]
    tokenizer = processor._processor.tokenizer
    assert tokenizer.eos_token.join(processor.texts_for(sizes)) == tokenizer.decode(real)


def test_prepare_processes_no_pixel_of_a_rows_images(prepare, settings, monkeypatch):
    made, process = [], ImageProcessor._process

    def watched(self, images):
        result = process(self, images)
        if max(map(len, images)) == 8:
            made.append(result["pixel_values"].device.type)
        return result

    monkeypatch.setattr(ImageProcessor, "_process", watched)
    facts = prepare(**settings(PAIR | {"images": ["photos/red.png"] * 8})).facts
    assert (facts.images, made) == (8, ["meta", "meta"])  # for its tokens, and for the tower's memory
