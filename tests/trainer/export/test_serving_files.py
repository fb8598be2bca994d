"""What is delivered beside the weights, and how other programs read it."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from peft import get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from finetune_api.reasons import JobError, Reason
from finetune_api.status.reports import Result
from finetune_trainer.export.folder import ServingFiles
from finetune_trainer.export.merging.merge import merge_adapter
from finetune_trainer.models.adapters.lora import lora_config
from finetune_trainer.models.loading.classes import AUTO_CLASSES
from finetune_trainer.models.loading.model import grow_embeddings, make_generation_config_saveable
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.runtime.files import edited, read_json
from tests.support import greedy_answers, model_servers
from tests.support.local_runs import finish, start
from tests.support.ticket_rows import tickets
from tests.support.tiny_model import CHAT_TEMPLATE, load_weights, pairs, write_jsonl

TAKES_ONLY_PARTS = (
    "{% for m in messages %}<|turn|>{{ m.role }} {% for part in m.content if part.text %}{{ part.text }}{% endfor %}"
    "<|end|>{% endfor %}{% if add_generation_prompt %}<|turn|>assistant {% endif %}"
)
QUESTION = [{"role": "user", "content": "say red"}]
RESULT = Result(steps=1, train_loss=1)
QUESTIONS = ["say red cat", "say <tool> blue"]
SMALL = {"vocab_size": 340, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3, "pad_token_id": 1}


@pytest.fixture
def deliver(prepare, job_file, here):
    """As training and publishing deliver, with random changes in place of learned ones. Returns the whole model."""

    def run(name="tuned", **changes):
        changes["output"] = {"uri": f"./{name}"}
        prepare(**changes)
        job = job_file(**changes)
        folder, whole = RunFolder(job), here / name / "model"
        record = folder.prepared_record()
        model = AUTO_CLASSES[record.auto_class].from_pretrained(job.spec.model.uri)
        files = ServingFiles.of_run(job, record, folder.prepared)
        make_generation_config_saveable(model)
        if added := record.tokenizer.added_ids:
            grow_embeddings(model, added)
        if job.spec.lora:
            model = get_peft_model(model, lora_config(job.spec.lora, model, train_embeddings=bool(added)))
        torch.manual_seed(0)
        for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
            weight.data += 0.05 * torch.randn_like(weight)
        if job.spec.lora:
            model.save_pretrained(adapter := here / name / "adapter", save_embedding_layers=False)
            files.write_for_adapter(adapter, RESULT)
            list(merge_adapter(job, record, RESULT, adapter, whole))
        else:
            model.save_pretrained(whole)
            files.write_for_model(whole, RESULT, model)
        ids = torch.arange(5, 25)[None]
        loaded = AutoModelForCausalLM.from_pretrained(whole)
        assert torch.allclose(loaded(ids).logits, model.eval()(ids).logits, atol=1e-3)
        return whole

    return run


def other_base(here, name, kind, **shape):
    shutil.copytree(here / "model", here / name)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shape)).save_pretrained(here / name)
    return {"uri": f"./{name}"}


def as_transformers_4_saved_it(folder):
    with edited(folder / "config.json") as config:
        del config["rope_parameters"]
        config |= {"rope_theta": 50.0, "torch_dtype": config.pop("dtype"), "transformers_version": "4.42.3"}
    template = folder / "chat_template.jinja"
    named = {"bos_token": "<|begin|>", "eos_token": "<|end|>", "pad_token": "<|end|>"}
    own = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template.read_text()}
    own["model_input_names"] = ["input_ids", "attention_mask"]
    (folder / "tokenizer_config.json").write_text(json.dumps(named | own))
    (folder / "special_tokens_map.json").write_text(json.dumps(named))
    template.unlink()


@pytest.mark.parametrize("changes", [{}, {"lora": {}}], ids=["full", "merged"])
def test_the_base_s_files_arrive_byte_for_byte(deliver, here, changes):
    as_transformers_4_saved_it(base := here / "model")
    (base / "LICENSE").write_text("Terms.")
    (base / "preprocessor_config.json").write_text('{"size": 1}')
    (base / "generation_config.json").write_text('{"eos_token_id": 1, "temperature": 0.6}')
    own = {path.name for path in base.iterdir()} - {"model.safetensors"}
    (base / "trainer_state.json").write_text("{}")
    tuned = deliver(**changes)
    assert [name for name in own if (tuned / name).read_bytes() != (base / name).read_bytes()] == []
    assert {path.name for path in tuned.iterdir()} - own == {
        *("model.safetensors", "Modelfile", "prompting.json", "README.md")
    }


def test_a_new_template_and_new_tokens_replace_the_base_s_wherever_it_keeps_them(deliver, here):
    as_transformers_4_saved_it(here / "model")
    size = read_json(here / "model/config.json")["vocab_size"]
    template = "{% for m in messages %}{{ m.content }}<stop>{% endfor %}"
    tuned = deliver(lora={}, tokenizer={"chatTemplate": template, "specialTokens": {"eos": "<stop>"}})
    for folder in (tuned, tuned.with_name("adapter")):
        assert read_json(folder / "tokenizer_config.json")["chat_template"] == template
        assert read_json(folder / "special_tokens_map.json")["eos_token"] == "<stop>"
        assert AutoTokenizer.from_pretrained(folder).encode("<stop>") == [0, size]
        assert read_json(folder / "generation_config.json")["eos_token_id"] == [size, 1]
    assert read_json(tuned / "config.json")["vocab_size"] == size + 1
    assert not (tuned.with_name("adapter") / "config.json").exists()


def test_transformers_4_reads_what_transformers_5_reads(deliver, here):
    llama3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    llama3 |= {"original_max_position_embeddings": 16, "rope_theta": 50.0}
    by_layer = {"full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 50.0}}
    by_layer["sliding_attention"] = {"rope_type": "default", "rope_theta": 5.0}
    layers = ["sliding_attention", "full_attention"]
    bases = {
        "llama": {"rope_parameters": llama3},
        "qwen3": {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}},
        "gemma3_text": {"rope_parameters": by_layer, "layer_types": layers},
        "gpt_neox": {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0, "partial_rotary_factor": 0.5}},
    }
    folders = [
        deliver(kind, model=other_base(here, f"{kind}-base", kind, **SMALL | own)) for kind, own in bases.items()
    ]
    folders.append(deliver("plain", model={"uri": "./base"}, lora={}))
    as_transformers_4_saved_it(here / "model")
    folders.append(deliver("grown", lora={}, tokenizer={"addTokens": ["<tool>"]}, dataset={"systemPrompt": "here"}))

    under_4 = model_servers.answers_under_transformers_4(dict.fromkeys(folders, QUESTIONS))
    for folder, answers in zip(folders, under_4, strict=True):
        for old, new in zip(answers, greedy_answers.answers(folder, QUESTIONS), strict=True):
            assert old["version"].startswith("4.57")
            assert (old["prompt"], old["answer"]) == (new["prompt"], new["answer"]), folder
            assert old["logits"] == pytest.approx(new["logits"], abs=1e-4), folder


@pytest.mark.parametrize("kind", ["gemma3", "qwen3_5"])
def test_a_merge_keeps_the_vision_tower_and_the_base_s_names(deliver, here, kind):
    from transformers import AutoModelForImageTextToText

    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision |= {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "image_size": 28, "patch_size": 14}
    text = SMALL | {"layer_types": ["full_attention"] * 2}
    config = AutoConfig.for_model(kind, text_config=text, vision_config=vision, mm_tokens_per_image=4)
    AutoModelForImageTextToText.from_config(config).save_pretrained(here / "model")
    tuned = deliver(lora={"targetModules": ["up_proj"]})
    before, after = load_weights(here / "model"), load_weights(tuned)
    assert before.keys() == after.keys()
    assert [name.split(".")[-2] for name in before if (before[name] != after[name]).any()] == ["up_proj"] * 2
    assert read_json(tuned / "config.json")["architectures"] == read_json(here / "model/config.json")["architectures"]


def with_systems(*systems):
    return [
        {"messages": [{"role": "system", "content": system}, *turns]}
        for system in systems
        for turns in ([{"role": "user", "content": "say red"}, {"role": "assistant", "content": "red"}],)
    ]


@pytest.mark.parametrize(
    ("rows", "changes", "expected"),
    [
        (
            pairs(3),
            {
                "dataset": {"systemPrompt": "Be ```brief```.", "templateArgs": {"brief": True}},
                "tokenizer": {"chatTemplate": "{% if not brief %}At length: {% endif %}" + CHAT_TEMPLATE},
            },
            {
                "format": "chat",
                "systemPrompt": "Be ```brief```.",
                "templateArgs": {"brief": True},
                "prefix": "<|begin|><|turn|>system\nBe ```brief```.<|end|>\n<|turn|>user\n",
                "suffix": "<|end|>\n<|turn|>assistant\n",
                "stop": ["<|end|>"],
            },
        ),
        (with_systems("Sing.", "Sing."), {}, {"systemPrompt": "Sing.", "systemPromptsVary": False}),
        (with_systems("Sing.", "Run."), {}, {"systemPrompt": None, "systemPromptsVary": True}),
        (with_systems("Say hf_a_secret_value."), {}, {"systemPrompt": "Say ***.", "redacted": True}),
        (
            pairs(3),
            {"dataset": {"template": "plain", "systemPrompt": "Sing."}},
            {"format": "plain", "prefix": "Sing.\n\n", "suffix": ""},
        ),
        ([{"instruction": "a", "output": "b"}], {"model": {"uri": "./base"}}, {"suffix": "\n\n### Response:\n"}),
        (pairs(3), {"tokenizer": {"chatTemplate": TAKES_ONLY_PARTS}}, {"contentAsParts": True}),
        ([{"text": "red cat"}], {}, {"format": "text", "systemPrompt": None}),
    ],
)
def test_it_says_how_its_rows_were_prompted(deliver, here, monkeypatch, rows, changes, expected):
    monkeypatch.setenv("HF_TOKEN", "hf_a_secret_value")
    write_jsonl(here / "train.jsonl", rows)
    tuned = deliver(lora={}, **changes)
    for folder in (tuned, tuned.with_name("adapter")):
        assert expected.items() <= read_json(folder / "prompting.json").items()
        assert (expected.get("systemPrompt") or "") in (folder / "README.md").read_text()
        assert not any(b"hf_a_secret_value" in path.read_bytes() for path in folder.iterdir())


def test_a_later_job_trains_without_the_defaults_of_its_base_and_delivers_its_own(deliver, here):
    def bare_prompt(folder):
        return AutoTokenizer.from_pretrained(folder).apply_chat_template(QUESTION, tokenize=False)

    first = deliver("first", lora={}, dataset={"systemPrompt": "Sing."})
    assert "Sing." in bare_prompt(first) == bare_prompt(first.with_name("adapter"))
    assert read_json(first / "prompting.json")["takesBareQuestions"]
    second = deliver("second", model={"uri": str(first)})
    assert bare_prompt(second) == bare_prompt(here / "second/run/prepared/tokenizer") == bare_prompt(here / "model")


TEAMS = [each["completion"] for each in tickets(40)]


@pytest.mark.parametrize(
    ("answers", "wanted"),
    [
        (TEAMS, {"type": "string", "enum": sorted(set(TEAMS))}),
        (
            [
                json.dumps({"team": team, "id": f"n{n}", **({"late": True} if n % 2 else {})})
                for n, team in enumerate(TEAMS)
            ],
            {
                "type": "object",
                "properties": {
                    "team": {"type": "string", "enum": sorted(set(TEAMS))},
                    "id": {"type": "string"},
                    "late": {"type": "boolean"},
                },
                "required": ["id", "team"],
            },
        ),
        ([f"free text {n}" for n in range(len(TEAMS))], {}),
        ([json.dumps({"n": n}) if n % 4 else f"Sorry {n}." for n in range(len(TEAMS))], {}),
    ],
    ids=["labels", "json", "text", "mixed"],
)
def test_labels_and_json_are_delivered_with_their_schema(deliver, here, answers, wanted):
    write_jsonl(
        here / "train.jsonl", [row | {"completion": each} for row, each in zip(tickets(40), answers, strict=True)]
    )
    (here / "model/answer.schema.json").write_text('{"type": "number"}')
    tuned = deliver(lora={}, dataset={"eval": {"rows": 4}})
    for folder in (tuned, tuned.with_name("adapter")):
        found = read_json(folder / "answer.schema.json")
        for part in (found, *found.get("properties", {}).values()):
            part.get("enum", []).sort()
        assert found == wanted
        assert list(found.get("properties", ())) == list(wanted.get("properties", ()))
        assert ("answer.schema.json" in (folder / "README.md").read_text()) == bool(wanted)


def test_a_run_that_an_earlier_release_prepared_is_delivered_from_the_model_and_the_spec(prepare, job_file, here):
    changes = {"dataset": {"systemPrompt": "Sing."}}
    prepare(**changes)
    folder = RunFolder(job_file(**changes))
    record = folder.prepared_record()
    shutil.rmtree(folder.prepared / "base")
    (folder.prepared / "prompting.json").unlink()
    (model := AutoModelForCausalLM.from_pretrained(here / "model")).save_pretrained(here / "tuned")
    ServingFiles.of_run(folder.job, record, folder.prepared).write_for_model(here / "tuned", RESULT, model)
    assert 'SYSTEM """Sing."""' in (here / "tuned/Modelfile").read_text()
    assert read_json(here / "tuned/config.json")["rope_theta"] == 10_000


def test_settings_that_transformers_will_not_save_fail_no_training_and_are_delivered_as_they_were(here):
    settings = '{"eos_token_id": 1, "pad_token_id": 1, "temperature": 0.9, "top_p": 0.6}'
    (here / "model/generation_config.json").write_text(settings)
    finish(start(here, "run", training={"maxSteps": 2}, checkpoints={"everySteps": 1}))
    assert (here / "runs/run/model/generation_config.json").read_text() == settings
    assert read_json(here / "runs/run/model/config.json")["use_cache"] is True


def refusal(reason, words):
    return pytest.raises(JobError, match=words, check=lambda error: error.reason == reason)


def test_prepare_refuses_what_could_not_be_saved_or_merged(prepare, here, monkeypatch):
    merging = {"output": {"merge": True}}
    with refusal(Reason.INVALID_SPEC, "output.merge: PEFT cannot merge this adapter: .*bias"):
        prepare(lora={"extraArgs": {"lora_bias": True}}, **merging)

    usage = shutil.disk_usage(here)
    with monkeypatch.context() as patch, refusal(Reason.DISK_FULL, "the tuned weights alone take"):
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100_000))
        prepare(lora={}, **merging)

    (here / "model/generation_config.json").write_text('{"max_new_tokens": -1}')
    with refusal(Reason.INVALID_MODEL, "could not be saved after training: .*max_new_tokens"):
        prepare()


def test_prepare_refuses_a_claim_with_no_room_for_the_weights(prepare, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=2**30, free=1000))
    with pytest.raises(JobError, match=r"output\.uri: .* the tuned weights alone take"):
        prepare()
