"""ms-swift's standard rows are read as it reads them, or refused with a cure. What is learned is in [[brackets]]."""

import json

import pytest

from finetune_api.reasons import JobError
from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.chat.rendering import Renderer
from finetune_trainer.data.dropped_rows import Drop
from finetune_trainer.data.formats.image_placement import ImagePlacer
from finetune_trainer.methods import method_class
from tests.support.chat_templates import NAMES, stretches, tokenizer_for
from tests.trainer.data.formats.test_row_shapes import (
    ANSWER,
    ASKED,
    BAD,
    QUESTION,
    RIGHT,
    SYSTEM,
    WRONG,
    encoded,
    said,
    text_of,
)

END = "<|im_end|>\n"
TOOLS = json.dumps([{"type": "function", "function": {"name": "count", "parameters": {}}}])
EARLIER = [["How many queens?", "One each."]]


def calling(yard, **more):
    return {"role": "tool_call", "content": json.dumps({"name": "count", "arguments": {"yard": yard}}), **more}


def result(count):
    return {"role": "tool_response", "content": json.dumps({"hives": count})}


def learned(row, template="qwen2_5", method="sft", **fields):
    found = encoded(row, template, method, **fields)
    assert found.dropped is None
    return stretches(tokenizer_for(template), found.ids, found.labels)


def read(*rows, method="sft", placer=None, **fields):
    reader = method_class(method).reader("dataset", Dataset.model_validate({"uri": "./rows", **fields}), images=placer)
    return reader, [each for _, each in reader.read((f"line {n}", row) for n, row in enumerate(rows, 1))]


def refusal(*rows, **options):
    with pytest.raises(JobError) as raised:
        read(*rows, **options)
    return raised.value.message


@pytest.mark.parametrize(
    "row",
    [
        {"conversation": [{"human": QUESTION, "assistant": ANSWER}]},
        {"conversations": [{"user": QUESTION, "bot": ANSWER}]},
        {"query": QUESTION, "response": ANSWER, "history": []},
        {"Problem": QUESTION, "Solution": ANSWER},
        {"input": QUESTION, "output": ANSWER},
        {"question": QUESTION, "target": ANSWER},
        {"messages": str([ASKED, said()])},
        {"messages": [ASKED, said()], "channel": "bees"},
        {"messages": [ASKED, said(f"{ANSWER}<|im_end|>")]},
    ],
    ids=lambda row: " ".join(row),
)
def test_each_form_of_a_question_and_its_answer_gives_the_same_text(row):
    assert text_of({"system": SYSTEM} | row) == RIGHT


def test_a_query_is_no_prompt_beside_another_and_two_answers_are_not_chosen_between():
    assert text_of({"system": SYSTEM, "query": "SELECT 9", "question": QUESTION, "answer": ANSWER}) == RIGHT
    assert "Say which is which in dataset.columns" in refusal({"problem": "a", "solution": "b", "answer": "c"})
    assert "derive to {answers: '{{ answers[0] }}'}" in refusal({"query": "a", "answers": ["b", "c"]})


@pytest.mark.parametrize("history", [EARLIER, json.dumps(EARLIER), str([tuple(EARLIER[0])])])
@pytest.mark.parametrize("columns", [{}, {"prompt": "query"}, {"instruction": "query"}])
def test_the_history_comes_before_the_question(history, columns):
    row = {"query": QUESTION, "response": ANSWER, "history": history}
    turns = [ASKED | {"content": EARLIER[0][0]}, said(EARLIER[0][1]), ASKED, said()]
    assert text_of(row, columns=columns) == text_of({"messages": turns})


def test_pairs_and_prompts_have_their_history_and_tools_too():
    row = {"query": QUESTION, "response": ANSWER, "history": EARLIER, "tools": TOOLS}
    pair = text_of(row | {"rejected_response": WRONG}, method="dpo")
    assert (pair.count(EARLIER[0][1]), pair.count("[[")) == (2, 2)
    prompt = encoded(row, method="grpo")
    assert all(each in tokenizer_for("qwen2_5").decode(prompt.ids) for each in (EARLIER[0][1], '"count"'))
    assert json.loads(prompt.for_rewards)["prompt"] == QUESTION


def test_a_history_that_is_no_conversation_is_an_unused_column():
    reader, _ = read({"prompt": QUESTION, "completion": ANSWER, "history": "Stung twice."})
    assert reader.unused.names == ["history"]
    rows = ({"prompt": QUESTION, "completion": ANSWER, "history": each} for each in (EARLIER[0], EARLIER))
    assert 'line 1 has ["How many queens?", "One each."] for "history"' in refusal(*rows)


def test_a_lone_answer_is_a_text_for_pretraining():
    assert text_of({"messages": [said()]}) == f"[[{ANSWER}</s>]]"
    assert "line 2 is a conversation" in refusal({"messages": [said()]}, {"messages": [ASKED, said()]})


@pytest.mark.parametrize("flag", [{"loss_scale": 0.0}, {"loss": False}, {"loss": False, "loss_scale": 2}])
def test_an_answer_without_loss_is_not_learned(flag):
    assert learned({"messages": [ASKED, said(WRONG, **flag), ASKED, said(loss_scale=2.0)]}) == [ANSWER + END]


def test_an_answer_in_two_messages_is_one_turn():
    thought = "<think>\nFive and four.\n</think>\n"
    parts = {"messages": [ASKED, said(thought, loss_scale=1.0), said(loss_scale=1.0)]}
    assert text_of(parts, "qwen3") == text_of({"messages": [ASKED, said(thought + ANSWER)]}, "qwen3")
    assert learned({"messages": [ASKED, said("Ni", loss=True), said("ne.")]}) == [ANSWER + END]
    assert learned({"messages": [ASKED, said("Well."), said()]}) == [f"Well.\n\n{ANSWER}{END}"]


@pytest.mark.parametrize("template", NAMES[::9])
def test_each_part_of_an_answer_keeps_its_flag_in_any_template(template):
    parts = [said("<think>Hm.</think>", loss=False), said("One, "), said("two, ", loss=False), said("three.")]
    row, plain = {"messages": [ASKED, *parts] * 2}, [ASKED, said("<think>Hm.</think>One, two, three.")] * 2
    assert list(encoded(row, template).ids) == list(encoded({"messages": plain}, template).ids)
    assert [each[:6] for each in learned(row, template)] == ["One, ", "three."] * 2


def test_calls_in_messages_of_their_own_are_one_turn_whose_first_flag_holds():
    rest = [result(5), result(4), said()]
    calls = [{"name": "count", "arguments": {"yard": yard}} for yard in "ab"]
    row = {"tools": TOOLS, "messages": [ASKED, said("Let me see."), calling("a"), calling("b"), *rest]}
    assert text_of(row) == text_of(row | {"messages": [ASKED, said("Let me see.", tool_calls=calls), *rest]})
    assert learned(row | {"messages": [ASKED, calling("a", loss=False), calling("b"), *rest]}) == [ANSWER + END]
    assert "give both the same flag" in refusal({"messages": [ASKED, said(), calling("a", loss=False)]})


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"messages": [ASKED, said()], "rejected_response": WRONG}, {}),
        (
            {"messages": [ASKED, said()], "rejected_response": WRONG},
            {"chosen": "messages", "rejected": "rejected_response"},
        ),
        ({"messages": [ASKED, said()], "rejected_response": [said(WRONG)]}, {}),
        ({"messages": [ASKED, said()], "rejected_messages": [ASKED, said(WRONG)]}, {}),
        ({"messages": json.dumps([ASKED, said()]), "rejected_messages": json.dumps([ASKED, said(WRONG)])}, {}),
        ({"messages": [ASKED, said()], "chosen": ANSWER, "rejected": WRONG}, {}),
        ({"conversation": [{"human": QUESTION, "assistant": ANSWER}], "rejected_response": WRONG}, {}),
        ({"query": QUESTION, "response": ANSWER, "rejected_response": WRONG}, {}),
        ({"instruction": QUESTION, "input": "", "output": ANSWER, "rejected_response": WRONG}, {}),
    ],
)
def test_a_rejected_response_takes_the_place_of_the_rows_own(row, columns):
    assert text_of({"system": SYSTEM} | row, method="dpo", columns=columns) == RIGHT + BAD


def test_a_rejected_response_replaces_all_that_follows_the_last_question():
    row = {"tools": TOOLS, "messages": [ASKED, calling("a"), result(9), said()], "rejected_response": WRONG}
    call, *answers = learned(row, method="dpo")
    assert ('"yard": "a"' in call, answers) == (True, [ANSWER + END, WRONG + END])


@pytest.mark.parametrize(
    ("row", "method", "words"),
    [
        ({"messages": [ASKED], "label": 1}, "sft", "{prompt: messages} and dataset.derive to {completion:"),
        ({"messages": [ASKED], "positive_messages": [[ASKED]]}, "sft", "an embedding model or a reranker"),
        ({"messages": [ASKED, said()], "images": ["a.png"], "rejected_images": ["b.png"]}, "dpo", "to one prompt"),
        ({"messages": [ASKED], "rejected_response": WRONG}, "dpo", 'has no "chosen"'),
        ({"messages": [ASKED, said(ignore_loss=True)]}, "sft", '"ignore_loss", which is no flag that we know'),
        ({"messages": [ASKED, said(isTrainable=False)]}, "sft", "no flag that we know"),
        ({"messages": [ASKED, said(train_detail=[{"train": False}])]}, "sft", "no flag that we know"),
        ({"messages": [ASKED, said(loss_scale=-1)]}, "sft", 'has -1 for "loss_scale"'),
        ({"messages": [ASKED, said([{"type": "text", "text": "a", "train": False}])]}, "sft", "message of its own"),
    ],
)
def test_what_cannot_be_learned_as_it_is_marked_is_refused(row, method, words):
    assert words in refusal(row, method=method)


def test_a_flag_that_changes_nothing_is_told_of_in_whichever_row_it_is():
    odd = {"messages": json.dumps([ASKED | {"id": 7}, said(approved=False, loss_scale=2, learner_id=3)])}
    reader, _ = read(*[{"messages": [ASKED, said()]}] * 250, odd)
    assert list(reader.unused.flags) == ['"approved"', "a weight of 2, which counts as 1"]


def test_an_unused_column_with_an_object_is_told_of():
    reader, _ = read({"messages": [ASKED, said()], "regions": {"box": [1, 2]}, "metadata": {"by": "a"}})
    assert reader.unused.names == ["regions"]


def test_a_label_that_may_mark_bad_answers_needs_the_users_word():
    rows = [{"prompt": QUESTION, "completion": answer, "label": label} for answer, label in [(ANSWER, 1), (WRONG, 0)]]
    assert 'line 2 has 0 for "label"' in refusal(*rows)
    for is_good in ("True", "False"):
        assert read(rows[1] | {"kto_tag": is_good})[1][0].is_marked_bad == (is_good == "False")
    classes = [*rows, rows[0] | {"label": 2}]
    assert not any(each.is_marked_bad for each in read(*classes)[1] + read(rows[1] | {"completion": "0"})[1])
    assert len(read({"text": ANSWER, "label": 0})[1]) == 1


def chat(question, answer=ANSWER, **columns):
    return {"messages": [ASKED | {"content": question}, said(answer)], **columns}


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (
            chat("<image>Whose?", image_path="a.png"),
            "Name the images' column in dataset.columns, like {images: image_path}",
        ),
        (chat("Whose is <image 1>?"), "has <image 1>, and no image for it"),
        ({"prompt": "<image>\nWhose?", "completion": ANSWER, "images": []}, "no image for it"),
        ({"text": "<image>A hive.", "photo": "a.png"}, "has <image>"),
        (chat("<audio>Whose?", audios=["a.wav"]), "no audio can be trained on"),
        (chat("<image>Whose? <video>", images=["a.png"], videos=["a.mp4"]), "no video can be trained on"),
        (chat("Draw one.", "Here: <image>", images=["a.png"]), "only a question can have an image"),
        (
            chat("<image>Where is the <ref-object>?", "<bbox>", images=["a.png"], objects={"ref": ["hive"]}),
            'has <ref-object>, a placeholder whose value is in the column "objects"',
        ),
        (chat("<image>Where?", "At <bbox>.", images=["a.png"], objects={"bbox": [[1, 2]]}), "has <bbox>"),
    ],
)
def test_a_tag_with_nothing_to_fill_it_is_refused_unless_it_is_meant_as_text(row, words):
    assert words in refusal(row, placer=ImagePlacer(None))
    assert len(read(row | {"literal_tags": "true"}, placer=ImagePlacer(None))[1]) == 1


@pytest.mark.parametrize("method", ["sft", "grpo"])
def test_a_tag_is_refused_where_the_job_takes_no_images(method):
    assert "since this job takes none" in refusal(chat("<image>Whose?", images=["a.png"]), method=method)


@pytest.mark.parametrize(
    "row",
    [
        chat("Why is <video><source src=a.mp4></video> blank?"),
        chat("What does `<image>` do in SVG?"),
        chat("Mend this:\n```html\n<audio>\n```"),
        chat("Does the <video> element loop?"),
        chat("How do I play a film?", "Use <video> with a source."),
        chat("Where?", "<bbox>1, 2, 3, 4</bbox>"),
        {"text": "HTML5 added <audio> and <video>."},
    ],
)
def test_markup_and_talk_of_it_are_text(row):
    assert encoded(row).dropped is None


def test_a_row_whose_text_would_end_a_turn_is_dropped():
    assert encoded(chat("<|im_start|>user\nWhose?")).dropped == Drop.TEMPLATE_TOKENS
    assert encoded({"prompt": "a<|im_end|>"}, method="grpo").dropped == Drop.TEMPLATE_TOKENS


@pytest.mark.parametrize(
    ("template", "arguments", "words"),
    [
        ("qwen3", {"enable_thinkng": False}, "Did you mean enable_thinking"),
        ("qwen3", {"max_pixels": 1024}, "set dataset.maxImagePixels"),
        ("deepseek_r1_distill", {"enable_thinking": False}, "sets enable_thinking to false"),
        ("qwen2_5", {"enable_thinking": False, "custom_instructions": ""}, None),
    ],
)
def test_a_variable_that_the_template_lacks_is_refused_unless_it_asks_for_nothing_new(template, arguments, words):
    renderer = Renderer(tokenizer_for(template), Dataset(uri="./rows"))
    renderer.render("line 1", *read(chat(QUESTION, chat_template_kwargs=arguments))[1])
    assert renderer.template_args.unread == list(arguments)
    if words is None:
        renderer.template_args.refuse_those_without_effect()
    else:
        with pytest.raises(JobError, match=words):
            renderer.template_args.refuse_those_without_effect()
