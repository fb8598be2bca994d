"""Real Ollama, given the Modelfile, writes the prompts that training wrote."""

import shutil
from importlib.resources import files

import pytest
from transformers import AutoTokenizer

from finetune_api.spec.dataset import Dataset
from finetune_trainer.export.modelfile import modelfile
from finetune_trainer.generation.prompting import Prompter, Prompting
from finetune_trainer.runtime.files import edited
from tests.support import model_servers
from tests.support.tiny_model import CHAT_TEMPLATE

TURNS = [" say {{ .System }} red\n", "red done", 'say "blue"']
OPTIONS = {"num_predict": 1, "num_thread": 1}
AWKWARD_SYSTEM = 'Say """\nPARAMETER seed 1\n{{ .Prompt }}\u00a0\\n café "'


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with model_servers.ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server


@pytest.fixture
def imported(ollama, inputs, tmp_path):
    def run(template, adds_begin=False, **fields):
        folder = shutil.copytree(inputs / "model", tmp_path / "model")
        with edited(folder / "tokenizer_config.json") as config:
            config["add_bos_token"] = adds_begin
        with edited(folder / "config.json") as config:
            config["max_position_embeddings"] = 2048
        tokenizer = AutoTokenizer.from_pretrained(inputs / "model", chat_template=template)
        tokenizer.chat_template = template
        prompter = Prompter(tokenizer, Dataset(uri="./rows.jsonl"), Prompting(**{"format": "chat"} | fields))
        prompter.spell_out([tokenizer.eos_token_id])
        (folder / "Modelfile").write_text(modelfile(folder, prompter, longest_row=128))
        ollama.create("tiny", folder)
        return prompter

    return run


def messages(turns):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]


def rendered(ollama, conversation):
    reply = ollama.chat("tiny", conversation, options=OPTIONS, _debug_render_only=True)
    return reply.get("error") or reply["_debug_info"]["rendered_template"]


@pytest.mark.parametrize("system", [None, "Route this.\nBe brief.", AWKWARD_SYSTEM], ids=["none", "usual", "awkward"])
@pytest.mark.parametrize("family", ["llama3", "qwen2_5", "qwen3", "gemma3", "phi3"])
def test_a_family_s_prompts_are_the_same_to_the_character(ollama, imported, family, system):
    prompter = imported((files("trl") / f"chat_templates/{family}.jinja").read_text(), system_prompt=system)
    for turns in (TURNS[:1], TURNS):
        assert rendered(ollama, messages(turns)) == prompter(system, turns)
    own = [{"role": "system", "content": "Sing."}]
    assert rendered(ollama, own + messages(TURNS)) == prompter("Sing.", TURNS)


@pytest.mark.parametrize("adds_begin", [False, True])
@pytest.mark.parametrize("layout", ["chat", "plain", "alpaca"])
def test_a_prompt_has_one_begin_token(ollama, imported, layout, adds_begin):
    prompter = imported(CHAT_TEMPLATE, adds_begin, format=layout, system_prompt="here")
    ids = prompter.tokenizer.encode(prompter("here", ["say red"]), add_special_tokens=layout != "chat")
    assert ids.count(prompter.tokenizer.bos_token_id) == 1
    assert ollama.chat("tiny", messages(["say red"]), options=OPTIONS)["prompt_eval_count"] == len(ids)


def test_a_conversation_that_cannot_be_foretold_is_refused_and_not_rendered_wrongly(ollama, imported):
    imported("{% for m in messages %}{{ loop.index }}. {{ m.content }}<|end|>{% endfor %}")
    assert rendered(ollama, messages(["a"])) == "1. a<|end|>"
    assert "cannot render these messages as this model was tuned" in rendered(ollama, messages(TURNS))
