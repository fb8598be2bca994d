"""An answer is read as a server would read it, whichever template wrote it."""

import copy
import json

import numpy as np
import pytest

from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.chat.rendering import Renderer
from finetune_trainer.data.formats.examples import Chat
from finetune_trainer.generation.answers import AnswerParser
from finetune_trainer.generation.prompts import PromptTokenizer
from finetune_trainer.methods import method_class
from finetune_trainer.prepare.rows.notes import RowNotes
from finetune_trainer.prepare.rows.questions import write_questions
from finetune_trainer.run.questions import QUESTIONS_FILE, Question
from finetune_trainer.scoring.classes import ClassFinder
from tests.support.chat_templates import tokenizer_for
from tests.trainer.data.formats.test_row_shapes import ASKED, said, text_of

BOX = "<|box_start|>(4,8),(40,52)<|box_end|>"
DATASET = Dataset(uri="./rows.jsonl")
CALL = {"name": "add", "arguments": {"a": 1, "b": "two"}}
PARAMETERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": PARAMETERS}}]
SUM = [{"role": "user", "content": "What is one and two?"}]


def read_back(template, answer, tools=None):
    """What a model that has learned that answer perfectly is taken to have said."""
    tokenizer = tokenizer_for(template)
    rendered = Renderer(tokenizer, DATASET).render("row", Chat([*SUM, {"role": "assistant"} | answer], tools))
    start, end = rendered.learned[-1]
    question = Question(prompt=SUM, tools=tools, reasons="reasoning_content" in answer)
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
    found = [parser.parse(Question(prompt=SUM, expected=each), [], ids).calls for each in ("No tool.", text)]
    assert found == [[CALL], []]


@pytest.mark.parametrize("template", FAMILIES)
@pytest.mark.parametrize("reasoning", [None, "One and two."])
def test_only_the_answer_is_scored_and_not_the_reasoning(template, reasoning):
    answer = read_back(template, {"content": "Three."} | ({"reasoning_content": reasoning} if reasoning else {}))
    assert (answer.text, answer.reasoning) == ("Three.", reasoning)


def with_boxes(template):
    tokenizer = copy.deepcopy(tokenizer_for(template))
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|box_start|>", "<|box_end|>"]})
    return tokenizer


def question_of(row, tokenizer, folder, method="sft", **fields):
    dataset, kind, notes = (
        Dataset(uri="./rows", **fields),
        method_class(method),
        RowNotes(folder / "a", None, ClassFinder(), None),
    )
    encoder = kind.encoder(tokenizer, dataset, 4096)
    list(map(notes.keep, encoder.encode(notes.reading(kind.reader("dataset", dataset), [("line 1", row)], iter))))
    questions = notes.questions.questions(np.ones(1, bool), None)
    list(write_questions(folder / QUESTIONS_FILE, questions, np.zeros(1, int), 0, encoder))
    return Question.model_validate_json((folder / QUESTIONS_FILE).read_text())


def answered(question, tokenizer, text, **fields):
    """The prompt, and what is read from a model that writes `text` and stops."""
    prompts = PromptTokenizer(tokenizer, Dataset(uri="./rows", **fields))
    parser, prompt = AnswerParser(prompts, [tokenizer.eos_token_id]), prompts.from_question(question).ids
    return tokenizer.decode(prompt), parser.parse(question, prompt, tokenizer.encode(text, add_special_tokens=False))


@pytest.mark.parametrize(("template", "end"), [("qwen2_5", "<|im_end|>"), ("qwen3", "<|im_end|>"), ("phi3", "<|end|>")])
@pytest.mark.parametrize("layout", ["chat", "plain"])
def test_an_answer_keeps_the_special_tokens_that_its_row_has(template, end, layout, tmp_path):
    tokenizer = with_boxes(template)
    question = question_of({"prompt": "hive", "completion": BOX + end}, tokenizer, tmp_path, template=layout)
    assert question.expected == answered(question, tokenizer, BOX + end, template=layout)[1].text == BOX


@pytest.mark.parametrize(("template", "end"), [("qwen2_5", "<|im_end|>"), ("qwen3", "<|im_end|>"), ("phi3", "<|end|>")])
@pytest.mark.parametrize("method", ["sft", "grpo"])
def test_an_evaluation_goes_on_from_a_rows_prefill(template, end, method, tmp_path):
    row = {"prompt": [ASKED, said("There are")], "completion": " nine."}
    question = question_of(row, tokenizer_for(template), tmp_path, method)
    prompt, answer = answered(question, tokenizer_for(template), f" nine.{end}")
    assert (prompt, answer.text) == (text_of(row, template).partition(" [[")[0], "There are nine.")
    assert question.expected == {"sft": "There are nine.", "grpo": "nine."}[method]
