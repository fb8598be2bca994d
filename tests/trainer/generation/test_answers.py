"""An answer is read as a server would read it, whichever template wrote it."""

import json

import pytest

from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.chat.rendering import Renderer
from finetune_trainer.data.formats.examples import Chat
from finetune_trainer.generation.answers import AnswerParser
from finetune_trainer.generation.prompts import PromptTokenizer
from finetune_trainer.run.questions import Question
from tests.support.chat_templates import tokenizer_for

DATASET = Dataset(uri="./rows.jsonl")
CALL = {"name": "add", "arguments": {"a": 1, "b": "two"}}
PARAMETERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": PARAMETERS}}]
ASKED = [{"role": "user", "content": "What is one and two?"}]


def read_back(template, answer, tools=None):
    """What a model that has learned that answer perfectly is taken to have said."""
    tokenizer = tokenizer_for(template)
    rendered = Renderer(tokenizer, DATASET).render("row", Chat([*ASKED, {"role": "assistant"} | answer], tools))
    start, end = rendered.learned[-1]
    question = Question(prompt=ASKED, tools=tools, reasons="reasoning_content" in answer)
    prompts = PromptTokenizer(tokenizer, DATASET)
    parser, prompt = AnswerParser(prompts, [tokenizer.eos_token_id]), prompts.from_question(question).ids
    assert tokenizer.decode(prompt) == rendered.text[:start]
    return parser.parse(question, prompt, tokenizer.encode(rendered.text[start:end], add_special_tokens=False))


FAMILIES = ["qwen2_5", "qwen3", "qwen3_5_think", "llama3_1", "gptoss", "glm4moe", "gemma4", "mistral_medium_3_5"]


@pytest.mark.parametrize("template", FAMILIES)
def test_a_call_comes_back(template):
    answer = {"content": "", "tool_calls": [{"type": "function", "function": CALL}]}
    assert read_back(template, answer, TOOLS).calls == [CALL]


def test_a_call_is_found_in_a_row_with_no_tools_unless_that_json_is_what_the_row_expects():
    tokenizer = tokenizer_for("phi3")
    parser, text = AnswerParser(PromptTokenizer(tokenizer, DATASET), []), json.dumps(CALL)
    ids = tokenizer.encode(text, add_special_tokens=False)
    found = [parser.parse(Question(prompt=ASKED, expected=each), [], ids).calls for each in ("No tool.", text)]
    assert found == [[CALL], []]


@pytest.mark.parametrize("template", FAMILIES)
@pytest.mark.parametrize("reasoning", [None, "One and two."])
def test_only_the_answer_is_scored_and_not_the_reasoning(template, reasoning):
    answer = read_back(template, {"content": "Three."} | ({"reasoning_content": reasoning} if reasoning else {}))
    assert (answer.text, answer.reasoning) == ("Three.", reasoning)
