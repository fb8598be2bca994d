"""The generator, alone: it needs a model and nothing of the training loop."""

from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from finetune_api.spec.dataset import Dataset
from finetune_trainer.generation.chat import reply
from finetune_trainer.generation.generator import Generator
from finetune_trainer.generation.prompting import Prompter, Prompting
from finetune_trainer.generation.prompts import Prompt
from tests.support.tiny_model import build_tokenizer

ROWS = [[0, 40, 41, 42, 43], [0, 50], [0, 60, 61]]
END = 1


@pytest.fixture
def model(inputs):
    model = AutoModelForCausalLM.from_pretrained(inputs / "model")
    model.generation_config.eos_token_id = [END]
    return model


def test_a_greedy_batch_gives_each_prompt_its_answer_alone_and_beats_for_each_token(model):
    beats = []
    answers = Generator(model, "cpu", lambda: beats.append(1)).greedy(list(map(Prompt, ROWS)), 6)
    assert answers == [model.generate(torch.tensor([row]), max_new_tokens=6)[0, len(row) :].tolist() for row in ROWS]
    assert len(beats) == max(map(len, answers))


@pytest.mark.parametrize(("multiple", "width"), [(1, 5), (4, 8)])
def test_a_seed_gives_the_samples_of_a_batch_that_is_padded_on_the_left(model, multiple, width):
    config = GenerationConfig(do_sample=True, max_new_tokens=6, repetition_penalty=2.0, pad_token_id=2)
    ids = torch.tensor([[2] * (width - len(row)) + row for row in ROWS])
    torch.manual_seed(0)
    plain = model.generate(ids, attention_mask=(ids != 2).long(), generation_config=config)[:, width:].tolist()
    torch.manual_seed(0)
    assert Generator(model, "cpu").sample(list(map(Prompt, ROWS)), config, multiple) == plain


def test_a_long_prompt_keeps_its_end_and_an_empty_one_gets_a_token(model):
    generator = Generator(model, "cpu")
    assert generator.truncate(list(range(200)), 28) == list(range(100, 200))
    assert generator.truncate([], 28) == [END]


def test_a_reply_is_what_was_streamed(model, inputs):
    prompter = Prompter(
        AutoTokenizer.from_pretrained(inputs / "model"), Dataset(uri="./rows"), Prompting(format="chat")
    )
    pieces = []
    text = reply(Generator(model, "cpu"), prompter, ["say red"], 8, pieces.append)
    assert text == "".join(pieces).strip() != ""


def test_a_reply_is_streamed_whole_across_line_breaks():
    tokenizer, pieces = build_tokenizer(), []
    ids = tokenizer.encode("1. red\n2. blue\n\ncat", add_special_tokens=False)

    def greedy(prompts, new_tokens, streamer):
        for each in ([0], *([each] for each in ids)):
            streamer.put(torch.tensor(each))
        streamer.end()
        return [ids]

    generator = SimpleNamespace(stop_ids=[], truncate=lambda ids, _: ids, greedy=greedy)
    prompter = Prompter(tokenizer, Dataset(uri="./rows"), Prompting(format="chat"))
    assert reply(generator, prompter, ["list"], 16, pieces.append) == "".join(pieces) == "1. red\n2. blue\n\ncat"
