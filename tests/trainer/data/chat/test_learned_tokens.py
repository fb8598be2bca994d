"""Which tokens of a row are learned."""

import itertools
import re
from pathlib import Path

import pytest
import trl

from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.formats.example_reader import ExampleReader
from finetune_trainer.data.tokens.encoding import IGNORED, Encoder
from tests.support.tiny_model import CHAT_TEMPLATE, build_tokenizer

PAIR = {"prompt": "say red", "completion": " red done"}
TURNS = [("user", "red"), ("assistant", "red"), ("user", "say cat"), ("assistant", "cat done")]
CHAT = {"messages": [{"role": role, "content": content} for role, content in TURNS]}
MARKED = (
    "{% for m in messages %}<|turn|>{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<|end|>"
    "{% endgeneration %}{% else %}{{ m.content }}<|end|>{% endif %}{% endfor %}"
)
# Like Mistral's, it moves the system prompt to the last question, so a shorter chat is no prefix of a longer one.
MOVES_THE_SYSTEM_PROMPT = (
    "{% for m in messages[1:] %}{% if m.role == 'user' %}["
    "{% if loop.revindex <= 2 %}{{ messages[0].content }} {% endif %}"
    "{{ m.content }}]{% else %}{{ m.content }}<|end|>{% endif %}{% endfor %}"
)
NEVER_ENDS = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
)


def encode(row, template=CHAT_TEMPLATE, max_length=128, offsets=True, **fields):
    """The row's text, and each stretch of it that is learned."""
    tokenizer, dataset = build_tokenizer(template), Dataset.model_validate({"uri": "./d", **fields})
    if not offsets:
        tokenizer.__class__ = type("WithoutOffsets", (type(tokenizer),), {"is_fast": False})
    ((encoded,),) = Encoder(tokenizer, dataset, max_length).encode(
        ExampleReader("dataset", dataset).read([("row", row)])
    )
    stretches = itertools.groupby(encoded.labels.tolist(), lambda label: label != IGNORED)
    return tokenizer.decode(encoded.ids), [tokenizer.decode(list(ids)) for learned, ids in stretches if learned]


@pytest.mark.parametrize("offsets", [True, False])
def test_every_assistant_turn_is_learned_with_its_end_token_and_nothing_else(offsets):
    text, learned = encode(CHAT, offsets=offsets)
    assert learned == ["red<|end|>\n", "cat done<|end|>\n"]
    assert text.count("<|begin|>") == 1


def test_generation_markers_are_followed():
    assert encode(CHAT, MARKED)[1] == ["red<|end|>", "cat done<|end|>"]


def test_a_template_that_rewrites_earlier_turns_is_searched():
    text, learned = encode(CHAT, MOVES_THE_SYSTEM_PROMPT, systemPrompt="red")
    assert text == "[red]red<|end|>[red say cat]cat done<|end|>"
    assert learned == ["red<|end|>", "cat done<|end|>"]


def test_a_template_with_no_end_token_gets_one():
    assert encode({"prompt": "say", "completion": "red"}, NEVER_ENDS)[1] == [" red\n<|end|>"]


def test_of_a_prompt_in_turns_only_the_completion_is_learned():
    row = {"prompt": CHAT["messages"][:3], "completion": "cat done"}
    assert encode(row, systemPrompt="hello")[1] == ["cat done<|end|>\n"]


@pytest.mark.parametrize("row", [PAIR, {"prompt": "<|begin|>say red", "completion": " red done<|end|>"}])
def test_plain_rows_have_one_begin_token_and_one_learned_end_token(row):
    assert encode(row, template=None) == ("<|begin|>say red red done<|end|>", [" red done<|end|>"])


def test_template_plain_ignores_the_chat_template():
    dataset = Dataset.model_validate({"uri": "./d", "template": "plain"})
    rows = ExampleReader("dataset", dataset).read([("row", PAIR)])
    ((encoded,),) = Encoder(build_tokenizer(), dataset, 128).encode(rows)
    assert build_tokenizer().decode(encoded.ids) == "<|begin|>say red red done<|end|>"


def test_loss_on_all_and_text_rows_learn_everything():
    text, learned = encode(CHAT, lossOn="all")
    assert learned == [text]
    assert encode({"text": "red cat"}) == ("<|begin|>red cat<|end|>", ["red cat<|end|>"])


def test_a_rows_own_system_prompt_outranks_the_specs():
    assert "system\nmine<" in encode(PAIR | {"system": "mine"}, systemPrompt="theirs")[0]


def test_a_row_that_is_cut_gets_no_false_end_token():
    assert encode({"text": "red cat" + " dog" * 100_000}, max_length=4)[0] == "<|begin|>red cat dog"


def test_numbers_and_another_letter_case_are_taken():
    assert encode({"Prompt": 12, "COMPLETION": 1.5}, template=None)[0] == "<|begin|>121.5<|end|>"


def test_a_system_prompt_that_the_template_would_drop_goes_into_the_question():
    only_while_asking = (
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[{% if loop.last %}"
        "{{ messages[0].content if messages[0].role == 'system' }}{% endif %}{{ m.content }}]"
        "{% else %}{{ m.content }}<|end|>{% endif %}{% endfor %}"
    )
    text, learned = encode({"prompt": "say", "completion": "red"}, only_while_asking, systemPrompt="here")
    assert (text, learned) == ("[here\n\nsay]red<|end|>", ["red<|end|>"])


CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": {"at": "sky"}}}]}
WITH_A_TOOL = [
    CHAT["messages"][0],
    CALL,
    {"role": "tool", "content": "overcast"},
    {"role": "assistant", "content": "grey"},
]


def real_template(name):
    """TRL keeps the real models' templates. Their end tokens are swapped for the one that this tokenizer has."""
    text = (Path(trl.__file__).parent / f"chat_templates/{name}.jinja").read_text()
    return re.sub(r"<\|im_end\|>|<\|eot_id\|>|<end_of_turn>", "<|end|>", text)


@pytest.mark.parametrize("name", ["qwen3", "qwen2_5", "llama3", "llama3_1", "gemma", "gemma3", "phi3"])
def test_real_templates_with_no_markers_learn_the_calls_and_the_answers_and_no_more(name):
    row = {"messages": WITH_A_TOOL, "tools": [{"name": "look", "parameters": {}}]}
    text, (call, answer) = encode(row, real_template(name), max_length=9999, systemPrompt="be brief")
    assert all(word in text for word in ("be brief", "overcast"))
    assert "sky" in call
    assert "<|end|>" in call
    assert "grey<|end|>" in answer
    assert not any(word in call + answer for word in ("be brief", "overcast", "user"))


def test_reasoning_in_a_completion_is_learned():
    row = {"prompt": "say", "completion": "<think>because</think>red"}
    assert "because" in "".join(encode(row, real_template("qwen3"))[1])
