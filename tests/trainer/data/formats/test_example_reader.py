"""Any kind of row, as `finetune data` shows it."""

import json

import pytest

from finetune_api.reasons import JobError
from tests.support.environment import public_data

ASKED, ANSWERED = {"role": "user", "content": "say red"}, {"role": "assistant", "content": "red done"}


@pytest.mark.parametrize(
    ("kind", "row"),
    [
        ("chat", {"messages": [ASKED, ANSWERED]}),
        ("chat", {"messages": json.dumps([ASKED, ANSWERED])}),
        ("chat", {"messages": [ASKED, {"role": "Assistant", "content": [{"type": "text", "text": "red done"}]}]}),
        ("chat", {"conversations": [{"from": "human", "value": "say red"}, {"from": "gpt", "value": "red done"}]}),
        ("promptCompletion", {"question": "say red", "answer": "red done"}),
        ("alpaca", {"instruction": "say red", "input": "", "output": "red done", "text": "unused"}),
        ("preference", {"prompt": "say red", "chosen": "red done", "rejected": "no"}),
        ("preference", {"prompt": "say red", "chosen": [ASKED, ANSWERED], "rejected": []}),
        ("preference", {"conversations": [ASKED], "chosen": {"from": "gpt", "value": "red done"}, "rejected": {}}),
    ],
)
def test_every_kind_of_row_is_told_unasked_and_teaches_the_same(shown, kind, row):
    preview = shown([row])
    assert preview.format == kind
    assert preview.examples == shown([{"prompt": "say red", "completion": "red done"}]).examples


def test_the_alpaca_prompt_has_two_forms(shown, here):
    config = json.loads((here / "model/config.json").read_text()) | {"max_position_embeddings": 999}
    (here / "model/config.json").write_text(json.dumps(config))
    rows = [{"instruction": "say", "input": given, "output": "red"} for given in ("", "it")]
    bare, with_input = shown(rows, dataset={"template": "plain"}).examples
    assert bare.text.endswith("completes the request.\n\n### Instruction:\nsay\n\n### Response:\nred<|end|>")
    assert "further context" in with_input.text
    assert with_input.text.endswith("### Instruction:\nsay\n\n### Input:\nit\n\n### Response:\nred<|end|>")


@pytest.mark.parametrize(
    ("template", "call"),
    [
        (None, '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call><|end|>\n'),
        (
            "{{ tools[0].function.name if tools }}{% for m in messages %}<|turn|>{{ m.content }}"
            "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}"
            "<|end|>{% endfor %}{{ '<|turn|>' if add_generation_prompt }}",
            'f{"a": 1}<|end|>',
        ),
    ],
    ids=["a template that knows no tools", "one that does"],
)
def test_a_tool_call_is_learned_and_its_result_and_a_turn_of_weight_0_are_not(shown, here, template, call):
    config = json.loads((here / "model/config.json").read_text()) | {"max_position_embeddings": 999}
    (here / "model/config.json").write_text(json.dumps(config))
    calling = {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"function": {"name": "f", "arguments": '{"a": 1}'}}],
    }
    messages = [ASKED, calling, {"role": "tool", "content": "blue"}, ANSWERED | {"weight": 0}]
    tokenizer = {"chatTemplate": template} if template else {}
    (example,) = shown([{"messages": messages, "tools": [{"name": "lookup"}]}], tokenizer=tokenizer).examples
    assert example.trained == call
    assert "lookup" in example.text
    assert "blue" in example.text


def test_an_image_is_refused_and_an_empty_answer_is_dropped_and_counted(shown):
    with pytest.raises(JobError, match="takes only text"):
        shown([{"messages": [{"role": "user", "content": [{"type": "image_url"}]}, ANSWERED]}])
    assert shown([{"prompt": "say cat", "completion": "cat"}, {"prompt": "red", "completion": " "}]).dropped == 1


@pytest.mark.parametrize(
    ("name", "kind", "rows"),
    [
        ("alpaca-60.json", "alpaca", 60),
        ("sharegpt-tools-30.json", "chat", 30),
        ("sharegpt-preference-20.json", "preference", 20),
        ("gsm8k-train-1000.jsonl", "promptCompletion", 1000),
    ],
)
def test_public_data_sets_are_read_with_no_format_given_and_every_row_kept(preview, here, name, kind, rows):
    (here / "model/config.json").unlink()  # and with it the tiny model's limit on length
    shown = preview(dataset={"uri": str(public_data(name)), "maxLength": 100_000})
    assert (shown.format, shown.rows, shown.dropped, shown.truncated) == (kind, rows, 0, 0)
