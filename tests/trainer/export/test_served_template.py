"""A bare question becomes the prompt of training, under transformers' Jinja and under llama.cpp's."""

import copy
import json

import pytest

from finetune_api.spec.dataset import Dataset
from finetune_trainer.export.served_template import served_template
from finetune_trainer.generation.prompting import Prompter, Prompting
from finetune_trainer.models.loading.template_additions import without_additions
from tests.support import model_servers
from tests.support.chat_templates import NAMES, tokenizer_for
from tests.support.environment import real_model

SYSTEM = 'Say "yes" or {{ no }} #}, {% in %} C:\\new\n\tZürich 苏黎世 🙂.'
QUESTION = {"role": "user", "content": "Is it?"}
NO_SYSTEM_ROLE = "{% for m in messages if m.role != 'system' %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}[assistant]"


def prompter_for(template, layout="chat", system=SYSTEM, **arguments):
    tokenizer = copy.copy(tokenizer_for(template if template in NAMES else "qwen3"))
    tokenizer.chat_template = tokenizer.chat_template if template in NAMES else template
    prompting = Prompting(format=layout, system_prompt=system, template_args=arguments)
    prompter = Prompter(tokenizer, Dataset(uri="./rows"), prompting)
    prompter.spell_out([])
    return prompter


def served(prompter, messages, **arguments):
    return prompter.tokenizer.apply_chat_template(
        messages, chat_template=served_template(prompter), tokenize=False, add_generation_prompt=True, **arguments
    )


@pytest.mark.parametrize("name", NAMES)
def test_each_familys_template_falls_back_on_the_system_prompt_of_training(name):
    prompter = prompter_for(name)
    template = served_template(prompter)
    assert without_additions(template) == prompter.tokenizer.chat_template
    assert template != prompter.tokenizer.chat_template
    if not prompter.prompting.content_as_parts and "strftime_now" not in template:
        turns = [QUESTION, {"role": "assistant", "content": "No."}, QUESTION]
        assert served(prompter, turns) == prompter(SYSTEM, [each["content"] for each in turns])


def test_a_requests_own_system_prompt_and_variables_come_first():
    prompter = prompter_for("qwen3", enable_thinking=False, unread={"a": [None, 1.5]})
    assert served(prompter, [QUESTION]).endswith("<think>\n\n</think>\n\n")
    theirs = [{"role": "system", "content": "Mine."}, QUESTION]
    stock = prompter.tokenizer.apply_chat_template(theirs, tokenize=False, add_generation_prompt=True)
    assert served(prompter, theirs, enable_thinking=True) == stock


def test_a_system_prompt_that_the_client_has_put_in_the_question_is_not_doubled():
    prompter = prompter_for(NO_SYSTEM_ROLE)
    whole = QUESTION | {"content": f"{SYSTEM}\n\nIs it?"}
    assert served(prompter, [QUESTION]) == served(prompter, [whole]) == f"[user]{whole['content']}</s>[assistant]"


@pytest.mark.parametrize("template", [None, "qwen3"])
@pytest.mark.parametrize(("layout", "system"), [("plain", SYSTEM), ("plain", None), ("alpaca", None)])
def test_a_model_that_was_tuned_without_a_template_gets_one(template, layout, system):
    prompter = prompter_for(template, layout, system)
    as_parts = QUESTION | {"content": [{"type": "text", "text": "Is it?"}]}
    assert served(prompter, [QUESTION]) == served(prompter, [as_parts]) == prompter(system, ["Is it?"])
    assert served(prompter, [{"role": "system", "content": "Mine."}, QUESTION]) == prompter("Mine.", ["Is it?"])
    assert without_additions(served_template(prompter)) == prompter.tokenizer.chat_template


def test_nothing_is_added_that_is_needless_or_secret():
    assert served_template(prompter := prompter_for("qwen3", system=None)) == prompter.tokenizer.chat_template
    assert served_template(prompter_for("qwen3", "text", None)) is None
    (prompter := prompter_for("qwen3", system="Say ***.")).prompting.redacted = True
    assert served_template(prompter) is None


@pytest.mark.long
def test_llama_cpp_renders_the_same_prompts_and_keeps_to_a_schema(tmp_path):
    file = model_servers.convert_to_gguf(real_model(), tmp_path / "model.gguf")
    prompters = [prompter_for(each) for each in ("qwen2_5", "gemma3", NO_SYSTEM_ROLE)]
    prompters += [prompter_for("qwen3", enable_thinking=False), prompter_for("qwen3", "plain")]
    for prompter in [*prompters, prompter_for(None, "alpaca", None)]:
        (template := tmp_path / "template.jinja").write_text(served_template(prompter))
        arguments = "--chat-template-kwargs", json.dumps(prompter.prompting.template_args)
        with model_servers.llama_cpp(file, "--chat-template-file", template, *arguments) as server:
            prompt = server.post("apply-template", messages=[QUESTION])["prompt"]
        # It writes the begin token of the model that it has loaded.
        assert prompt.endswith(served(prompter, [QUESTION]).removeprefix("<s>"))

    schema = {"type": "object", "properties": {"team": {"type": "string", "enum": ["a", "b"]}}, "required": ["team"]}
    guides = {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}
    with model_servers.llama_cpp(file) as server:
        as_json, label = (
            server.post("v1/chat/completions", messages=[QUESTION], max_tokens=64, **each)["choices"][0]["message"]
            for each in (guides, {"grammar": 'root ::= "one" | "two"'})
        )
    assert json.loads(as_json["content"]) in ({"team": "a"}, {"team": "b"})
    assert label["content"] in ("one", "two")
