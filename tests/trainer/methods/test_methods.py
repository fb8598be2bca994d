"""DPO and GRPO: their rows, their refusals and one real run of each. test_long_runs.py has the longer runs."""

import hashlib
import json
import math
from statistics import fmean

import pytest

from finetune_api.reasons import JobError, Reason
from finetune_operator.planning.deepspeed_input import merged
from finetune_trainer.data.tokens.token_files import read_batches
from finetune_trainer.run.folder import RunFolder
from tests.support.local_runs import finish, start
from tests.support.preferences import DPO, GRPO, REWARDS, dpo_with_plain_trl, write_inputs
from tests.support.run_folders import finish_without_training, losses, method_metric
from tests.support.tiny_model import write_jsonl

USER, ANSWER = {"role": "user", "content": "say red"}, {"role": "assistant", "content": "red"}
OTHER = {"role": "assistant", "content": "cat"}
ASKED = "<|begin|><|turn|>user\nsay red<|end|>\n<|turn|>assistant\n"
ROWS = {"uri": "./rows.jsonl", "eval": None}


@pytest.fixture(autouse=True)
def _inputs(here):
    write_inputs(here)


def test_dpo_under_zero_3_has_the_losses_and_margins_of_plain_trl(here):
    """15 pairs in sevens: the ranks' shares differ, and the third step has one pair for two ranks."""
    training = {"globalBatchSize": 7, "maxSteps": 5, "learningRate": 0.002}
    layout = {"compute": {"devicesPerNode": 2, "microBatchSize": 2}, "deepspeed": {"stage": 3}}
    run = start(here, "dpo", **DPO, training=training, **layout)
    of_trl, margins, eval_loss = dpo_with_plain_trl(str(here / "model"), training, here / "trl")
    result, folder = finish(run), here / "runs/dpo"
    assert losses(folder) == pytest.approx(of_trl, abs=1e-4)
    assert method_metric(folder, "margin") == pytest.approx(margins, abs=1e-4)
    assert margins[5] > 0.1
    assert (result["baseEvalLoss"], result["evalLoss"]) == pytest.approx((math.log(2), eval_loss), abs=1e-4)


def test_grpo_raises_a_simple_reward(here):
    result = finish(start(here, "grpo", **merged(GRPO, {"training": {"maxSteps": 40}})))
    rewards = list(method_metric(here / "runs/grpo", "reward").values())
    assert fmean(rewards[-5:]) > fmean(rewards[:5]) + 0.2
    assert result["evalLoss"] < result["baseEvalLoss"] - 0.2


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "say red", "chosen": "red", "rejected": "cat"},
        {"prompt": [USER], "chosen": [ANSWER], "rejected": [OTHER]},
        {"chosen": [USER, ANSWER], "rejected": [USER, OTHER]},
        {"prompt": "say red", "chosen": [USER, ANSWER], "rejected": [USER, OTHER]},
        {"conversations": [{"from": "human", "value": "say red"}], "chosen": ANSWER, "rejected": OTHER},
        {"instruction": "say red", "chosen": "red", "rejected": "cat"},
    ],
)
def test_every_form_of_a_pair_is_the_same_two_sequences(preview, here, row):
    write_jsonl(here / "rows.jsonl", [row])
    (example,) = preview(method="dpo", dataset=ROWS).examples
    assert example.text == f"{ASKED}red<|end|>\n{ASKED}cat<|end|>\n"
    assert example.trained == "red<|end|>\ncat<|end|>\n"


def test_plain_texts_share_their_beginning_as_a_prompt_and_a_pair_needs_both_answers(preview, here):
    rows = [{"chosen": "say red dog", "rejected": "say red cat"}, {"prompt": "a", "chosen": "b", "rejected": ""}]
    write_jsonl(here / "rows.jsonl", rows)
    shown = preview(method="dpo", dataset=ROWS)
    assert ([each.trained for each in shown.examples], shown.dropped) == ([" dog<|end|> cat<|end|>"], 1)


@pytest.mark.parametrize(
    "row", [{"question": "say red"}, {"prompt": [USER]}, {"messages": [USER, ANSWER]}, {"instruction": "say red"}]
)
def test_every_form_of_a_prompt_ends_where_the_answer_begins(preview, here, row):
    write_jsonl(here / "rows.jsonl", [row])
    assert [each.text for each in preview(**GRPO | {"dataset": ROWS}).examples] == [ASKED]


def test_a_table_gives_the_rewards_its_other_columns_and_loses_its_long_prompts(prepare, here):
    import pyarrow.parquet

    rows = [{"task": task, "letter": "e", "image": 7} for task in (*["say red"] * 99, "red " * 200)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), here / "rows.parquet")
    facts = prepare(**GRPO | {"dataset": {"uri": "./rows.parquet", "columns": {"prompt": "task"}}}).facts
    (batch,) = read_batches(here / "runs/run/prepared/train.arrow")
    for_rewards = json.loads(batch["for_rewards"][0].as_py())
    assert (for_rewards["prompt"], for_rewards["columns"]) == ("say red", {"letter": "e", "image": 7})
    assert (facts.rows, facts.dropped, facts.longest_row) == (99, 1, len(batch["input_ids"][0]) + 6)


def test_the_rewards_text_is_kept_and_fingerprinted(prepare, job_file, here):
    prepare(**GRPO)
    record = json.loads((here / "runs/run/run.json").read_text())
    assert record["rewardsFingerprint"] == hashlib.sha256(REWARDS.encode()).hexdigest()
    finish_without_training(RunFolder(job_file(**GRPO)))
    assert prepare(**GRPO).changed_inputs == []
    (here / "rewards.py").write_text(REWARDS + "# edited\n")
    assert prepare(**GRPO).changed_inputs == ["rewards"]
    assert (here / "runs/run/prepared/rewards/0.py").read_text() == REWARDS


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (None, "grpo.rewards[0].uri: ./rewards.py is no file"),
        ("\ndef letters(:", "raised SyntaxError at line 2"),
        ("import no_such_library", "Use an image that has it"),
        ("def leters(): pass", "has no function letters. Did you mean leters?"),
        ("def letters(completions, leter): pass", "takes leter, which is no column of the rows. Did you mean letter?"),
        ("def letters(completions):\n  return [each[0]['content'] for each in completions]", "TypeError at line 2"),
        ("def letters(**_): return 1.0", "returned 1.0 for 4 completions"),
        ("def letters(**_): return ['1'] * 4", "Return a list with a finite number or None for each"),
    ],
)
def test_prepare_refuses_a_reward_that_cannot_work(prepare, here, code, words):
    (here / "rewards.py").write_text(code) if code else (here / "rewards.py").unlink()
    with pytest.raises(JobError) as refusal:
        prepare(**GRPO)
    assert (refusal.value.reason, words in refusal.value.message) == (Reason.INVALID_REWARD, True), refusal.value


@pytest.mark.parametrize(
    ("changes", "rows", "words"),
    [
        (DPO, [{"prompt": "a", "chosen": "b"}], 'line 1 has no "rejected"'),
        (DPO, [{"chosen": [USER, ANSWER], "rejected": [USER | {"content": "b"}, OTHER]}], "differ from the start"),
        (DPO | {"dpo": {"lossType": ["exo_pair"]}}, None, "Label smoothing must be greater than 0.0"),
        (DPO | {"training": {"extraArgs": {"packing_stratgy": 1}}}, None, "no field of TRL's DPOConfig"),
        (GRPO, [{"text": "a"}], 'line 1 has no "prompt"'),
        (GRPO, [{"prompt": "a"}, {"prompt": [USER]}], "line 2: some prompts are text and some are messages"),
        (GRPO, [{"prompt": "red " * 200}], "1 with more than 122 tokens"),
        (merged(GRPO, {"grpo": {"maxCompletionLength": 256}}), None, "is 256, but the model takes 128 tokens"),
        (merged(GRPO, {"training": {"extraArgs": {"loss_type": "dappo"}}}), None, "Unknown loss type: dappo"),
    ],
)
def test_prepare_refuses_rows_and_settings_that_cannot_work(prepare, here, changes, rows, words):
    if rows:
        write_jsonl(here / "rows.jsonl", rows)
    with pytest.raises(JobError) as refusal:
        prepare(**changes | ({"dataset": ROWS} if rows else {}))
    assert words in refusal.value.message
