"""Any kind of row, in any kind of file, as `finetune data` shows it."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from finetune_api.reasons import JobError
from finetune_trainer.data.readers import file_source, json_rows
from finetune_trainer.data.tokens.token_files import read_batches
from tests.support.environment import public_data
from tests.support.tiny_model import pairs, write_jsonl

ROWS = [
    {"prompt": 'say "red", then; blue', "completion": "café\nau lait"},
    {"prompt": "how many", "completion": "12"},
    {"prompt": "say cat", "completion": "cat done"},
]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def as_csv(delimiter=",", header=("prompt", "completion"), **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows([header, *(row.values() for row in ROWS)])
    return text.getvalue()


def as_table(write):
    sink = io.BytesIO()
    write(pa.Table.from_pylist([row | {"checksum": b"\xff"} for row in ROWS]), sink)
    return sink.getvalue()


def as_stream(table, sink):
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


FILES = {
    "array.json": json.dumps(ROWS, indent=2),
    "lines.json": LINES,
    "array.jsonl": json.dumps(ROWS),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "wrapped.json": json.dumps({"data": ROWS}),
    "number.jsonl": LINES.replace('"12"', "12.0"),
    "no-extension": LINES,
    "two-members.jsonl.gz": gzip.compress(LINES[:30].encode()) + gzip.compress(LINES[30:].encode()),
    "rows.JSONL.zst": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "rows.csv": as_csv(),
    "bom.csv": as_csv().encode("utf-8-sig"),
    "crlf-in-cells.csv": as_csv(lineterminator="\n").replace("\n", "\r\n"),
    "semicolons.csv": "sep=;\n" + as_csv(";"),
    "title.csv": "Support tickets, March\n,,\n" + as_csv(header=(" Prompt", "COMPLETION ")) + ",\n\n",
    "joined.csv": as_csv().replace("say cat", "prompt,completion\r\nsay cat"),
    "excel.tsv": as_csv("\t").encode("utf-16"),
    "rows.csv.gz": gzip.compress(as_csv().encode()),
    "rows.parquet": as_table(pa.parquet.write_table),
    "rows.parquet.gz": gzip.compress(as_table(pa.parquet.write_table)),
    "file.arrow": as_table(pa.feather.write_feather),
    "stream.arrow": as_table(as_stream),
}


@pytest.fixture
def shown(preview, here):
    def show(content, name="rows.jsonl", dataset=None, **changes):
        content = "".join(json.dumps(row) + "\n" for row in content) if isinstance(content, list) else content
        (here / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return preview(dataset={"uri": f"./{name}", **(dataset or {})}, **changes)

    return show


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_gives_the_same_rows(shown, name):
    assert shown(FILES[name], name) == shown(LINES)


def test_rows_that_straddle_the_readers_buffer_are_whole(shown, monkeypatch):
    expected = shown(LINES)
    monkeypatch.setattr(json_rows, "_CHUNK", 7)
    assert shown(FILES["array.json"], "array.json") == shown(FILES["number.jsonl"]) == expected


def test_a_text_file_has_a_row_a_line_and_a_tsv_file_may_know_no_quoting(shown):
    assert [row.trained for row in shown("red cat\r\n\r\n blue\n", "a.txt").examples] == [
        "red cat<|end|>",
        " blue<|end|>",
    ]
    assert shown('prompt\tcompletion\nred\t"Hi," it sings\n', "a.tsv").examples[0].trained.startswith('"Hi," it')
    assert shown('prompt\tcompletion\na\t"open\nb\tplain\nc\tsize 5"\n', "b.tsv").rows == 3


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", as_csv() + "one, two,three\n", "a.csv line 6 has 3 cells, and the header 2"),
        ("a.csv", as_csv() + '"never closed,x\n', "a.csv line 6 is no CSV"),
        ("a.csv", as_csv() + "alone\n", 'a.csv line 6 has no "completion"'),
        ("a.csv", as_csv().encode("cp1252"), "a.csv line 2 is not UTF-8"),
        ("a.csv", as_csv(";", header=("frage", "antwort")), 'has the columns "frage", "antwort"'),
        ("a.csv", "prompt,completion,Prompt\na,b,c\n", 'two columns named "prompt"'),
        ("a.json", json.dumps([*ROWS, {"prompt": "a"}], indent=1), r'line 14 \(row 4\) has no "completion"'),
        ("a.csv", "ticket,reply,channel\nLate?,Sorry,text\nWhy?,So,phone\n", 'has the columns "ticket"'),
        ("a.jsonl", '{"prompt": "q", "completion": NaN}', 'has NaN for "completion"'),
        ("a.json", json.dumps(ROWS)[:-1], "cut short"),
        ("a.jsonl.gz", gzip.compress(LINES.encode())[:-20], "is damaged"),
        ("a.parquet", FILES["rows.parquet"][:-9], "no whole Parquet"),
        ("a.xlsx", b"PK\x03\x04", "a.xlsx is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_bad_file_is_named_with_the_place_and_the_cause(shown, name, content, words):
    with pytest.raises(JobError, match=words):
        shown(content, name)


def test_a_file_past_the_limit_is_refused_unread(preview, here):
    with (here / "huge.jsonl").open("wb") as sparse:
        sparse.truncate(file_source.MAX_FILE_BYTES + 1)
    with pytest.raises(JobError, match="larger than 64 GiB"):
        preview(dataset={"uri": "./huge.jsonl"})


def test_a_folders_test_files_are_not_trained_on_and_a_glob_takes_what_it_matches(prepare, preview, here):
    (here / "set/more").mkdir(parents=True)
    for name, count in {
        "train_test-cases.jsonl": 1,
        "more/latest.jsonl": 2,
        "test.jsonl": 4,
        ".draft.jsonl": 8,
    }.items():
        write_jsonl(here / "set" / name, pairs(count))
    (here / "set/dataset_info.json").write_text("{}")
    facts = prepare(dataset={"uri": "./set", "eval": {"split": "test"}}).facts
    assert (facts.rows, facts.eval_rows) == (1, 4)
    assert preview(dataset={"uri": "./set/more"}).rows == 2
    assert [preview(dataset={"uri": f"./set/{glob}"}).rows for glob in ("*.jsonl", "**/l*")] == [5, 2]
    with pytest.raises(JobError, match=r"There is: \.draft"):
        preview(dataset={"uri": "./set/*.csv"})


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
    assert shown([*ROWS, {"prompt": "red", "completion": " "}]).dropped == 1


def test_several_sources_keep_their_weights_and_share_the_held_out_rows(prepare, here):
    (here / "notes.txt").write_text("red cat\n" * 13)
    several = [{"uri": "./train.jsonl"}, {"uri": "./notes.txt", "weight": 3}]
    facts = prepare(
        dataset={"uri": None, "sources": several, "eval": {"fraction": 0.25}}, training={"globalBatchSize": 1}
    ).facts
    first, second = json.loads((here / "runs/run/run.json").read_text())["parts"]
    assert (facts.rows, facts.eval_rows) == (30, 10)
    assert second["sequences"] < 13
    assert facts.total_steps == first["sequences"] + 3 * second["sequences"]


@pytest.mark.parametrize("packing", ["whole", "wrapped"])
def test_packing_loses_no_learned_token_and_fills_the_sequences(prepare, here, packing):
    def sequences(output):
        return [row for batch in read_batches(here / output / "run/prepared/train.arrow") for row in batch.to_pylist()]

    def learned(rows):
        return sorted(label for row in rows for label in row["labels"] if label >= 0)

    loose = prepare(output={"uri": "./loose"}).facts
    facts = prepare(dataset={"packing": packing, "maxLength": 64}).facts
    assert (facts.rows, facts.tokens) == (loose.rows, loose.tokens)
    assert learned(sequences("runs")) == learned(sequences("loose"))
    assert len(sequences("runs")) <= facts.tokens // 64 + 2
    assert 60 < facts.longest_row <= 64
    if packing == "whole":
        assert sorted(length for row in sequences("runs") for length in row["seq_lengths"]) == sorted(
            len(row["input_ids"]) for row in sequences("loose")
        )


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
