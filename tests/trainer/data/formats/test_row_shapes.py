"""The shapes of rows that people bring, through real models' templates. What is learned is in [[double brackets]]."""

import itertools
import json

import pytest

from finetune_api.reasons import JobError
from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.dropped_rows import Drop
from finetune_trainer.data.formats.examples import Chat
from finetune_trainer.data.tokens.encoding import Encoder
from finetune_trainer.methods import method_class
from tests.support.chat_templates import stretches, tokenizer_for
from tests.support.tiny_model import build_tokenizer

SYSTEM, QUESTION, ANSWER, WRONG, THOUGHT = "You keep bees.", "How many hives?", "Nine.", "None.", "Five and four."
ASKED = {"role": "user", "content": QUESTION}
CHATML = f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"
RIGHT, BAD = f"{CHATML}[[{ANSWER}<|im_end|>\n]]", f"{CHATML}[[{WRONG}<|im_end|>\n]]"


def said(content=ANSWER, **more):
    return {"role": "assistant", "content": content, **more}


def call(name, arguments, **more):
    return {"type": "function", "function": {"name": name, "arguments": arguments}, **more}


def encoded(row, template="qwen2_5", method="sft", **fields):
    dataset, kind = Dataset.model_validate({"uri": "./rows", **fields}), method_class(method)
    encoder = kind.encoder(tokenizer_for(template), dataset, 4096)
    ((result,),) = encoder.encode(kind.reader("dataset", dataset).read([("rows.jsonl line 1", row)]))
    return result


def text_of(row, template="qwen2_5", method="sft", **fields):
    result, decode = encoded(row, template, method, **fields), tokenizer_for(template).decode
    assert result.dropped is None
    groups = itertools.groupby(zip(result.ids, result.labels, strict=True), lambda pair: pair[1] >= 0)
    return "".join(("[[{}]]" if learned else "{}").format(decode([i for i, _ in each])) for learned, each in groups)


def parts(role, text, key="content"):
    return {"role": role, key: [{"text": text}]}


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(
            {
                "systemInstruction": parts("system", SYSTEM, "parts"),
                "contents": [parts("user", QUESTION, "parts"), parts("model", ANSWER, "parts")],
            },
            id="Vertex AI",
        ),
        pytest.param(
            {
                "schemaVersion": "bedrock-conversation-2024",
                "system": [{"text": SYSTEM}],
                "messages": [parts("user", QUESTION), parts("assistant", ANSWER)],
            },
            id="Bedrock",
        ),
        pytest.param(
            {
                "messages": [
                    {"role": role, "content": [{"type": "text", "value": text}], "loss_weight": weight}
                    for role, text, weight in [
                        ("system", SYSTEM, 0.0),
                        ("user", QUESTION, 0.0),
                        ("assistant", ANSWER, 1.0),
                    ]
                ]
            },
            id="LLaMA-Factory v1",
        ),
        pytest.param({"system_prompt": SYSTEM, "question": QUESTION, "response": ANSWER}, id="OpenOrca"),
        pytest.param({"system": SYSTEM, "messages": [ASKED, said(None, refusal=ANSWER)]}, id="a refusal"),
        pytest.param({"system": SYSTEM, "instruction": QUESTION, "response": ANSWER}, id="Dolly"),
        pytest.param({"system": SYSTEM, "input_text": QUESTION, "output_text": ANSWER}, id="Vertex AI's older one"),
        pytest.param({"system": SYSTEM, "prompt": QUESTION, "completion": ANSWER, "label": True}, id="KTO"),
    ],
)
def test_each_format_gives_the_same_text(row):
    assert text_of(row) == RIGHT


@pytest.mark.parametrize(
    "row",
    [
        {"system": SYSTEM, "input": QUESTION, "chosen": ANSWER, "rejected": WRONG},
        {"system": SYSTEM, "question": QUESTION, "chosen": ANSWER, "rejected": WRONG},
        {"system": SYSTEM, "instruction": QUESTION, "chosen": ANSWER, "rejected": WRONG},
        {"system": SYSTEM, "prompt": QUESTION, "chosen": [ASKED, said()], "rejected": [ASKED, said(WRONG)]},
        {
            "input": {"messages": [{"role": "system", "content": SYSTEM}, ASKED], "tools": []},
            "preferred_output": [said()],
            "non_preferred_output": [said(WRONG)],
        },
        {
            "system_instruction": {"parts": [{"text": SYSTEM}]},
            "contents": [parts("user", QUESTION, "parts")],
            "completions": [
                {"score": 0, "completion": parts("model", WRONG, "parts")},
                {"score": 1, "completion": parts("model", ANSWER, "parts")},
            ],
        },
    ],
)
def test_a_pair_keeps_its_question(row):
    assert text_of(row, method="dpo") == RIGHT + BAD


def test_of_a_pair_with_earlier_turns_only_the_last_is_learned():
    row = {"prompt": [ASKED, said("Some."), ASKED], "chosen": [said()], "rejected": [said(WRONG)]}
    text = text_of(row, "gptoss", "dpo")
    assert [each.partition("]]")[0] for each in text.split("[[")[1:]] == [
        f"<|channel|>final<|message|>{answer}<|return|>" for answer in (ANSWER, WRONG)
    ]


@pytest.mark.parametrize("column", [{"label": False}, {"label": "FALSE"}, {"kto_tag": 0}])
@pytest.mark.parametrize("row", [{"messages": [ASKED, said()]}, {"prompt": QUESTION, "completion": ANSWER}])
def test_an_answer_that_is_marked_bad_is_left_out(row, column):
    assert encoded(row | column).dropped == Drop.MARKED_BAD


@pytest.mark.parametrize("flag", [{"weight": 0}, {"loss_weight": 0.0}, {"train": False}, {"masked": True}])
def test_a_flagged_turn_stays_and_is_not_learned(flag):
    text = text_of({"messages": [ASKED, said(WRONG, **flag), ASKED, said()]}, "qwen3_instruct_2507")
    assert WRONG in text
    assert text.partition("[[")[2] == f"{ANSWER}<|im_end|>\n]]"


def test_an_input_follows_the_prompt():
    row = {"question": QUESTION, "context": "By the wall.", "answer": ANSWER}
    assert f"{QUESTION}\n\nBy the wall." in text_of(row, columns={"prompt": "question", "input": "context"})
    assert f"{QUESTION}\n\nBy the wall.<|im_end|>" in text_of(
        {"prompt": QUESTION, "input": "By the wall.", "completion": ANSWER}
    )


@pytest.mark.parametrize(
    "row", [{"prompt": "", "completion": ANSWER}, {"instruction": " ", "output": ANSWER}, {"messages": [said()]}]
)
def test_an_answer_to_nothing_is_left_out(row):
    assert encoded(row, "llama3", format="chat" if "messages" in row else "auto").dropped == Drop.EMPTY_PROMPT


def test_a_system_text_may_be_all_that_is_asked():
    text = text_of({"messages": [{"role": "system", "content": SYSTEM}, said()]}, "gemma3")
    assert text.endswith(f"user\n{SYSTEM}<end_of_turn>\n<start_of_turn>model\n[[{ANSWER}<end_of_turn>\n]]")


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        ("qwen3_5_nothink", f"assistant\n<think>\n[[{THOUGHT}\n</think>\n\n{ANSWER}<|im_end|>\n]]"),
        ("qwen2_5", f"assistant\n[[<think>\n{THOUGHT}\n</think>\n\n{ANSWER}<|im_end|>\n]]"),
        ("gptoss", f"[[<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
@pytest.mark.parametrize(
    "answer",
    [said(f"<think>\n{THOUGHT}\n</think>\n\n{ANSWER}"), said(reasoning_content=THOUGHT), said(thinking=THOUGHT)],
)
def test_reasoning_is_learned_in_the_family_s_form(template, ending, answer):
    assert ending in text_of({"messages": [ASKED, answer]}, template)


def test_reasoning_is_refused_where_the_user_has_turned_it_off():
    with pytest.raises(JobError, match="line 1 has reasoning, for which enable_thinking: false leaves no room"):
        text_of({"messages": [ASKED, said(thinking=THOUGHT)]}, "qwen3", templateArgs={"enable_thinking": False})


def test_parallel_calls_each_get_their_result_where_a_turn_holds_one_call():
    calls = [call("count_hives", '{"side": "east"}', id="a"), call("count_jars", '{"side": "west"}', id="b")]
    results = [{"role": "tool", "tool_call_id": name, "content": count} for name, count in (("b", "70"), ("a", "9"))]
    text = text_of({"messages": [ASKED, said(None, tool_calls=calls), *results, said()]}, "gptoss")
    for name, side, count in (("count_hives", "east", 9), ("count_jars", "west", 70)):
        assert (
            f'[[ to=functions.{name}<|channel|>commentary json<|message|>{{"side": "{side}"}}<|call|>]]'
            f'<|start|>functions.{name} to=assistant<|channel|>commentary<|message|>"{count}"'
        ) in text


@pytest.mark.parametrize(
    "messages",
    [
        [ASKED, said(None, tool_calls=[call("count", json.dumps(json.dumps({"side": "east"})))])],
        [ASKED, said([{"toolUse": {"name": "count", "input": {"side": "east"}}}])],
        [ASKED, {"role": "model", "parts": [{"functionCall": {"name": "count", "args": {"side": "east"}}}]}],
        [ASKED, said([{"type": "tool_call", "value": '{"name": "count", "arguments": {"side": "east"}}'}])],
    ],
)
def test_arguments_are_learned_as_an_object(messages):
    assert '[[<tool_call>\n{"name": "count", "arguments": {"side": "east"}}\n' in text_of({"messages": messages})


@pytest.mark.parametrize("template", ["qwen3", "gemma3"])
@pytest.mark.parametrize("key", ["tool_call_id", "name"])
def test_results_come_in_the_order_of_their_calls(template, key):
    calls = [call(name, {}, id=name) for name in ("hives", "jars")]
    results = [{"role": "tool", key: name, "content": f"9 {name}"} for name in ("jars", "hives")]
    text = text_of({"messages": [ASKED, said(None, tool_calls=calls), *results, said()]}, template)
    assert text.index("9 hives") < text.index("9 jars")


def test_a_pair_that_prefers_nothing_is_left_out():
    assert (
        encoded({"prompt": QUESTION, "chosen": ANSWER, "rejected": ANSWER}, method="dpo").dropped == Drop.SAME_ANSWERS
    )


def test_a_pair_whose_question_is_in_no_known_column_is_left_out():
    row = {"asked": QUESTION, "chosen": ANSWER, "rejected": WRONG}
    assert encoded(row, method="dpo").dropped == Drop.NO_SHARED_PROMPT


@pytest.mark.parametrize("prompt", ["问：几点开门？答：", "几点开门", "เปิดกี่โมง", "1+1=", "Hi "])  # noqa: RUF001
def test_a_pair_of_texts_keeps_a_prompt_in_any_script(prompt):
    assert encoded({"chosen": f"{prompt}七点", "rejected": f"{prompt}不知道"}, method="dpo").dropped is None


def test_a_formatted_text_outranks_an_instruction_with_a_response():
    assert text_of({"instruction": QUESTION, "response": ANSWER, "text": THOUGHT}) == f"[[{THOUGHT}</s>]]"


def test_a_flag_that_could_mean_either_is_refused():
    with pytest.raises(JobError, match='message 2 has "mask", which tools read either way'):
        encoded({"messages": [ASKED, said(mask=True)]})


def test_a_row_s_template_arguments_outrank_the_spec_s():
    row, arguments = {"messages": [ASKED, said()]}, {"reasoning_effort": "low"}
    assert "Reasoning: low" in text_of(row, "gptoss", templateArgs=arguments)
    own = row | {"chat_template_kwargs": {"reasoning_effort": "high"}}
    assert "Reasoning: high" in text_of(own, "gptoss", templateArgs=arguments)


def test_a_template_that_would_lose_a_piece_refuses_the_row_by_its_line(monkeypatch):
    last_two = "{% for m in messages[-2:] %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
    monkeypatch.setattr(tokenizer_for("qwen2_5"), "chat_template", last_two)
    with pytest.raises(JobError, match=r'rows\.jsonl line 1 would lose the question "Hello\."'):
        text_of({"messages": [ASKED | {"content": "Hello."}, said(WRONG), ASKED, said()]})


def test_a_token_that_joins_an_answer_s_last_space_to_the_next_header_is_not_learned():
    tokenizer = build_tokenizer(
        "{% for m in messages %}{{ 'red:' if m.role == 'user' else 'cat:' }}{{ m.content }} {% endfor %}"
        "{{ 'cat:' if add_generation_prompt }}"
    )
    turns = [{"role": role, "content": "blue"} for role in ("user", "assistant") * 2]
    assert len(tokenizer.tokenize(" red")) == 1
    ((row,),) = Encoder(tokenizer, Dataset(uri="./rows"), 64).encode([("row", Chat(turns))])
    assert stretches(tokenizer, row.ids, row.labels) == ["blue", "blue <|end|>"]
