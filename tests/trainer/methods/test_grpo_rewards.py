"""Rewards get the whole of an answer: the start that its prompt gave it, and its own special tokens."""

import json
import math
from types import SimpleNamespace

import pytest
import torch

from finetune_api.spec.dataset import Dataset
from finetune_operator.planning.deepspeed_input import merged
from finetune_trainer.data.chat.answer_text import AnswerText
from finetune_trainer.methods import method_class
from finetune_trainer.methods.grpo.trainer import GrpoTrainer
from tests.support.chat_templates import tokenizer_for
from tests.support.local_runs import finish, start
from tests.support.preferences import GRPO, write_inputs
from tests.trainer.data.formats.test_row_shapes import ASKED, encoded, said
from tests.trainer.generation.test_answers import BOX, with_boxes

NAN = math.nan


def trainer_for(tokenizer, weights=(1.0,)):
    trainer = object.__new__(GrpoTrainer)
    trainer._answer_text, trainer.reward_weights = AnswerText(tokenizer), torch.tensor(weights)
    trainer._sampler = None
    return trainer


@pytest.mark.parametrize(
    ("template", "prompt", "ending", "start"),
    [
        ("qwen2_5", [ASKED], "assistant\n", ""),
        ("qwen2_5", [ASKED, said("Well. <think>")], "assistant\nWell. <think>", "Well. <think>"),
        ("qwen2_5", [ASKED, said("There are ")], "assistant\nThere are ", "There are "),
        ("qwen3_5_think", [ASKED], "assistant\n<think>\n", "<think>\n"),
        ("qwen3_5_think", "How many?", "assistant\n<think>\n", "<think>\n"),
        ("qwen3_5_think", [ASKED, said("<think>\nSo")], "assistant\n<think>\nSo", "<think>\nSo"),
        ("qwen3_5_nothink", [ASKED], "</think>\n\n", ""),
        ("qwen3_5_nothink", [ASKED, said("<think>")], "assistant\n<think>", "<think>"),
    ],
)
def test_a_reward_gets_what_the_prompt_wrote_of_the_answer(template, prompt, ending, start):
    found, tokenizer = encoded({"prompt": prompt, "answer": "9"}, template, "grpo"), with_boxes(template)
    assert tokenizer.decode(found.ids).endswith(ending)
    ids = tokenizer.encode(f"Hm.</think>{BOX}<|im_end|>", add_special_tokens=False)
    form = str if isinstance(prompt, str) else lambda text: [said(text)]
    whole = trainer_for(tokenizer).completion_for_rewards(json.loads(found.for_rewards), form("as TRL has it"), ids)
    assert whole == form(f"{start}Hm.</think>{BOX}")


def test_a_conversations_own_answer_is_no_prefill_unless_it_says_so():
    starts = (encoded({"messages": [ASKED, said(**more)]}, method="grpo") for more in ({}, {"prefix": True}))
    assert [json.loads(each.for_rewards)["answer_start"] for each in starts] == ["", "Nine."]


def test_a_run_of_an_earlier_release_keeps_its_completions():
    assert trainer_for(tokenizer_for("qwen3")).completion_for_rewards({"prompt": "a"}, "as it was", [5]) == "as it was"


def test_a_completion_that_no_reward_scored_is_in_no_mean():
    trainer = trainer_for(tokenizer_for("qwen3"), weights=[2.0, 0.0])
    trainer.model, trainer.num_generations = SimpleNamespace(training=True), 2
    trainer._shares = {"tiedGroups": [], "unscoredCompletions": []}
    # The second function has no weight, so its score alone is no reward.
    scores = torch.tensor([[1, 0], [0, NAN], [3, 1], [NAN, 1], [NAN, NAN], [NAN, NAN], [1, 0], [1, 1]])
    trainer.after_scoring(scores)
    assert scores[3].isnan().all()
    assert trainer._shares == {"tiedGroups": [0.75], "unscoredCompletions": [0.375]}

    record = SimpleNamespace(facts=SimpleNamespace(global_batch_size=8))
    trainer._context = SimpleNamespace(group=SimpleNamespace(rank=0, size=1), record=record)
    trainer.model_to_evaluate, trainer.sample_and_score, trainer.eval_rewards = lambda: None, lambda _: scores, []
    assert trainer.summed_eval_loss([{"is_filler": number > 5} for number in range(8)]) == (-8, 3)
    assert trainer.eval_rewards == [2, 0, 6]


@pytest.mark.long
def test_a_run_has_no_figure_for_what_its_reward_did_not_score(here):
    write_inputs(here)
    (here / "rewards.py").write_text(
        "def letters(completions, trainer_state):\n"
        "    return [5 if trainer_state.global_step and number % 2 else None for number in range(len(completions))]\n"
    )
    result = finish(start(here, "grpo", **merged(GRPO, {"training": {"maxSteps": 2}, "evaluation": {"gate": []}})))
    assert (result.get("baseEvalLoss"), result["evalLoss"]) == (None, -5)
    lines = map(json.loads, (here / "runs/grpo/metrics.jsonl").read_text().splitlines())
    first, second = (each["metrics"] for each in lines if each["step"])
    assert ("reward" in first, first["unscoredCompletions"]) == (False, 1)
    assert (second["reward"], second["unscoredCompletions"], second["tiedGroups"]) == (5, 0.5, 1)


def test_a_stored_runs_prompts_are_prepared_again_as_they_were():
    dataset, kind = Dataset(uri="./rows"), method_class("grpo")
    reader, encoder = kind.reader("dataset", dataset), kind.encoder(tokenizer_for("qwen3_5_think"), dataset, 4096)
    reader.is_for_a_stored_run = encoder.renderer.is_for_a_stored_run = True
    asked = ASKED | {"content": "<video><|im_end|>"}
    ((found,),) = encoder.encode(reader.read([("line 1", {"prompt": [asked, said()], "answer": "9"})]))
    assert (found.dropped, found.for_rewards) == (None, json.dumps({"prompt": [asked], "columns": {"answer": "9"}}))
