"""GRPO with no code of the user's for its rewards, and with tools."""

import json
import time
from pathlib import Path
from statistics import fmean

import pytest

from finetune_api.identity import what_is_trained
from finetune_api.reasons import JobError
from finetune_api.spec.methods import Grpo, Reward
from finetune_operator.planning.deepspeed_input import merged
from finetune_trainer.generation.answers import AnswerParser
from finetune_trainer.generation.prompts import PromptTokenizer
from finetune_trainer.generation.tools import Tools
from finetune_trainer.methods.grpo.rollouts import ReplyWriter, Rollout, RolloutSampler
from finetune_trainer.methods.grpo.scorer_rewards import ScorerReward
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question
from tests.support.chat_stand_in import judge_server, running
from tests.support.chat_templates import tokenizer_for
from tests.support.evaluating import answer, complete, job_named, prepare, rows_of, scores_of
from tests.support.preferences import GRPO, write_inputs
from tests.support.run_folders import method_metric
from tests.support.tiny_model import WORDS, write_jsonl
from tests.support.tool_use import TEMPLATE, TOOLS, call, write_tool_rows

WITH_TOOLS = {"rewards": [{"type": "number"}], "tools": [{"uri": "./tools.py", "function": "look_up"}]}


def warnings_of(run):
    stored = json.loads(Path("runs", run, "result.json").read_text())
    return {each["reason"]: each["message"] for each in stored["warnings"]}


def tools_with(code=TOOLS, **settings):
    return Tools(Grpo.model_validate(WITH_TOOLS | settings), {"./tools.py": code.encode()})


@pytest.mark.parametrize(
    ("kind", "expected", "given", "reward"),
    [
        ("number", "#### 1,200", "So it is 1200.", 1),
        ("number", "none", "3", None),
        ("exactMatch", None, "", None),
        ("json", '{"a": 1, "b": 2}', '{"a": 1, "b": 3}', 0.5),
        ("json", "[1]", "[2]", 0.5),
    ],
)
def test_a_scorer_is_a_reward(kind, expected, given, reward):
    scorer = ScorerReward(job_named("any").spec, "field", Reward(type=kind))
    assert scorer.of(Question(prompt="?", expected=expected), Answer(text=given)) == reward


def test_a_reward_function_keeps_its_runs_name():
    assert what_is_trained(job_named("any", **GRPO).spec)["grpo"] == GRPO["grpo"]


def test_a_judge_is_a_reward_that_training_raises(ranks, here):
    write_inputs(here)
    with running(judge_server(lambda case: "e" in case["answer"])) as judge:
        reward = {"type": "judge", "uri": judge.uri, "model": "big", "rubric": "It has an e."}
        changes = {"grpo": {"rewards": [reward]}, "training": {"maxSteps": 25}, "reporting": {"everySteps": 1}}
        answer(ranks, job_named("run", **merged(GRPO, changes), evaluation=None))
    rewards = list(method_metric(here / "runs/run", "rewards/judge").values())
    assert fmean(rewards[-5:]) > fmean(rewards[:5]) + 0.3


def test_prepare_refuses_a_scorer_with_nothing_to_compare(here):
    write_inputs(here)
    with pytest.raises(JobError, match=r"grpo.rewards\[0\]: number applies to no row"):
        prepare(job_named("run", **merged(GRPO, {"grpo": {"rewards": [{"type": "number"}]}}), evaluation=None))


def test_rows_with_a_blank_answer_are_warned_of_and_not_scored(ranks, here):
    rows = [{"prompt": f"say {word}", "answer": word if number % 2 else ""} for number, word in enumerate(WORDS[:8])]
    write_jsonl(here / "prompts.jsonl", rows)
    changes = {"grpo": {"rewards": [{"type": "exactMatch"}]}, "training": {"maxSteps": 1}, "evaluation": {"gate": []}}
    outcome = complete(ranks, job_named("run", **merged(GRPO, changes)))
    assert "4 of the 8 training rows" in warnings_of("run")["RowsNotRewarded"]
    assert (len(rows_of("run")), scores_of(outcome)["exactMatch"].rows) == (5, 2)


def test_whatever_goes_wrong_in_a_call_comes_back_as_an_error():
    calls = [*map(call, ("hang", "red", "exit", "grey", "blue")), {"name": "rm", "arguments": {}}]
    began = time.monotonic()
    with tools_with(toolSeconds=1) as tools:
        (replies,) = tools.replies_to([calls])
    assert [each["content"] for each in replies] == [
        '{"error": "It did not return within 1 s"}',
        "7",
        '{"error": "It ended its process"}',
        json.dumps({"error": "KeyError: 'grey'"}),
        "9",
        '{"error": "There is no such tool. There are: look_up"}',
    ]
    assert time.monotonic() - began < 60, "9**9**9 takes minutes"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def look_up(word: str): pass", "describing look_up gives .*no docstring.*It needs type hints"),
        ("def lookup(): pass", r"tools\[0\].function: ./tools.py has no function look_up. Name one of its own: lookup"),
        ("import absent_module", r"tools\[0\].uri: loading ./tools.py gives ModuleNotFoundError.*what the image has"),
    ],
)
def test_a_tool_that_cannot_be_used_is_refused_with_its_own_cure(code, message):
    with tools_with(code) as tools, pytest.raises(JobError, match=message):
        tools.schemas()


def rolled_out(turns, most_tokens=2000, **settings):
    """With a model that says those things in turn, under Qwen's template."""
    tokenizer, said = tokenizer_for("qwen2_5"), iter(turns)
    prompts, stop_ids = PromptTokenizer(tokenizer, job_named("any").spec.dataset), tokenizer.encode("<|im_end|>")[-1:]
    with tools_with(**settings) as tools:
        question = Question(prompt=[{"role": "user", "content": "Code?"}], tools=tools.schemas())
        rollout = Rollout(question, prompts.from_question(question).ids)
        sampler = RolloutSampler(
            AnswerParser(prompts, stop_ids), ReplyWriter(prompts, stop_ids), tools, most_tokens, on_any_rank=bool
        )
        sampler.run([rollout], lambda *_: [prompts.tokenize(f"{next(said)}<|im_end|>", plain=False)])
    return tokenizer, rollout


def calling(word):
    return f"<tool_call>\n{json.dumps(call(word))}\n</tool_call>"


def test_a_completion_is_what_the_template_writes_and_only_the_models_turns_are_learned():
    turns = [calling("red"), calling("token"), "It is 7."]
    tokenizer, rollout = rolled_out(turns)
    conversation = [*rollout.question.prompt, *rollout.messages]
    assert conversation[4]["content"] == "<|im_end|>"
    conversation[4]["content"] = '{"error": "Its result has a token of the chat template"}'
    whole = tokenizer.apply_chat_template(conversation, tools=rollout.question.tools, tokenize=False)
    assert tokenizer.decode(rollout.prompt + rollout.ids) == whole.rstrip()
    learned = [token for token, is_learned in zip(rollout.ids, rollout.is_the_models, strict=True) if is_learned]
    assert tokenizer.decode(learned) == "".join(f"{each}<|im_end|>" for each in turns)
    assert rollout.answer.text == "It is 7."


def test_turns_and_tokens_are_bounded():
    _, rollout = rolled_out([calling("red")] * 9, maxToolTurns=2)
    assert [each["role"] for each in rollout.messages] == ["assistant", "tool", "assistant", "tool", "assistant"]
    _, rollout = rolled_out([calling("red")] * 9, most_tokens=200)
    assert (len(rollout.ids) <= 200, rollout.is_the_models[-1]) == (True, 1)


@pytest.mark.long
@pytest.mark.parametrize("layout", [{}, {"compute": {"devicesPerNode": 2}, "deepspeed": {"stage": 3}}])
def test_a_model_that_is_warmed_up_calls_its_tool_in_training_and_in_the_evaluation(ranks, here, layout):
    Path("tools.py").write_text(TOOLS)
    write_tool_rows(here)
    warm_up = {"dataset": {"uri": "./shown.jsonl", "eval": None}, "tokenizer": {"chatTemplate": TEMPLATE}}
    answer(ranks, job_named("warm", **warm_up, training={"maxSteps": 400, "learningRate": 0.004}, evaluation=None))
    job = job_named(
        "run",
        model={"uri": "./runs/warm/model"},
        dataset={"uri": "./asked.jsonl", "eval": {"uri": "./asked.jsonl", "split": "train[:3]", "overlap": "keep"}},
        method="grpo",
        grpo=WITH_TOOLS | {"numGenerations": 4, "maxCompletionLength": 100},
        training={"maxSteps": 3, "learningRate": 1e-4},
        evaluation={"scorers": [{"type": "number"}], "gate": [], "prompted": {"examples": 0}},
        reporting={"everySteps": 1},
        **layout,
    )
    outcome, folder = complete(ranks, job, IN_A_RANK="check_that_no_reply_is_learned"), here / "runs/run"
    assert fmean(method_metric(folder, "toolCalls").values()) > 0.2
    assert fmean(method_metric(folder, "reward").values()) > 0.2
    assert (scores_of(outcome)["number"].tuned, [row["tuned"] for row in rows_of("run")]) == (1, ["7", "8", "9"])

    Path("tools.py").write_text(TOOLS.replace("    if word ==", "    raise OSError('no database')\n    if word ==", 1))
    complete(ranks, job.model_copy(update={"run_name": "failing"}))
    assert "OSError: no database" in warnings_of("failing")["ToolCallsFailed"]
