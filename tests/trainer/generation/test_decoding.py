"""Continuous batching gives each prompt the answer that transformers gives it alone."""

import random
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from finetune_trainer.generation import decoding, slots
from finetune_trainer.generation.batches import bands_of
from finetune_trainer.generation.generator import Generator
from finetune_trainer.generation.prompts import Prompt
from finetune_trainer.models.attention import PADDING_FREE_MODELS
from tests.support.small_models import small_model

NEW_TOKENS = 9


def prompts_of(count, start=20):
    """All have one start, some go on alike, and two are the same."""
    choose = random.Random(count)

    def tokens(length):
        return choose.choices(range(3, 64), k=length)

    first, seconds = tokens(start), [[], tokens(17), tokens(25)]
    prompts = [first + choose.choice(seconds) + tokens(choose.randint(1, 12)) for _ in range(count - 1)]
    return [*prompts, prompts[0]]


def answering(model_type="llama", **changes):
    model = small_model(model_type, **changes).eval()
    model.generation_config.eos_token_id = list(range(3, 12))  # so that the answers' lengths differ
    return model


def alone(model, prompts, new_tokens=NEW_TOKENS):
    rows = (torch.tensor([each]) for each in prompts)
    options = {"max_new_tokens": new_tokens, "do_sample": False}
    return [model.generate(each, attention_mask=each * 0 + 1, **options)[0, each.shape[1] :].tolist() for each in rows]


def in_slots(model, prompts, count, new_tokens=NEW_TOKENS):
    passes = Generator(model, "cpu").greedy_as_finished(prompts, new_tokens, count)
    return [ids for _, ids in sorted(each for finished in passes for each in finished.items())]


def tokens_read(model):
    read = []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: read.append(inputs[0].numel()))
    return read


@pytest.mark.parametrize("model_type", sorted(PADDING_FREE_MODELS - {"deepseek_v3"}))
def test_each_architecture_gives_the_answers_that_it_gives_alone(model_type):
    model, prompts = answering(model_type), prompts_of(5)
    assert in_slots(model, prompts, 3) == alone(model, prompts)


@pytest.mark.parametrize(("start", "count"), [(0, 1), (0, 4), (20, 1), (20, 5), (20, 40), (1100, 8)])
def test_any_number_of_slots_gives_the_same_answers(start, count):
    model, prompts = answering(num_key_value_heads=2), prompts_of(12, start)
    model.generation_config.repetition_penalty = 1.5
    answers = in_slots(model, prompts, count)
    assert answers == alone(model, prompts)
    assert len(set(map(len, answers))) > 2 or start > 1000


def test_the_start_is_read_once_and_nothing_is_computed_for_a_finished_answer():
    model = answering()
    prompts = [[*range(3, 43), 43 + number, 5] for number in range(20)]
    assert Generator(model, "cpu").answers_continuously
    read = tokens_read(model)
    answers = in_slots(model, prompts, 4)
    assert sum(read) == 40 + 2 * len(prompts) + sum(len(each) - 1 for each in answers)
    assert len(read) < 1 + len(prompts) + sum(map(len, answers)) / 3  # since the slots stay full


def test_slots_that_run_out_of_memory_are_halved():
    model, prompts = answering(), prompts_of(12)
    wanted, generator = alone(model, prompts), Generator(model, "cpu")
    assert generator.answers_continuously

    def refuse(_, __, inputs):
        if inputs["cache"].slots > 3:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(refuse, with_kwargs=True)
    assert generator.greedy(list(map(Prompt, prompts)), NEW_TOKENS) == wanted


@pytest.mark.parametrize("setting", [{"no_repeat_ngram_size": 2}, {"min_new_tokens": 4}])
def test_a_setting_that_depends_on_the_position_is_left_to_transformers(setting):
    model, prompts = answering(), prompts_of(2)
    model.generation_config.update(**setting)
    generator = Generator(model, "cpu")
    assert not generator.answers_continuously
    assert generator.greedy(list(map(Prompt, prompts)), NEW_TOKENS) == alone(model, prompts)


@pytest.mark.parametrize("fault", ["a wrong kernel", "a cache of latents"])
def test_slots_that_give_other_logits_than_the_model_are_not_used(monkeypatch, fault):
    if fault == "a wrong kernel":
        monkeypatch.setattr(slots, "_scores", lambda queries, keys: -queries @ keys.mT)
    model, prompts = answering("llama" if fault == "a wrong kernel" else "deepseek_v3"), prompts_of(3)
    generator = Generator(model, "cpu")
    assert not generator.answers_continuously
    assert generator.greedy(list(map(Prompt, prompts)), NEW_TOKENS) == alone(model, prompts)


def test_one_long_prompt_does_not_lengthen_every_slot():
    lengths = {0: 1000, 1: 1040, 2: 9000, 3: 1100}
    assert list(bands_of(lengths, lambda _: 64)) == [[2], [3, 1, 0]]


class Graph(TorchDispatchMode):
    """As a CUDA graph: it repeats the captured operations on the same memory, with the same numbers from the host."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags):
            is_by_numbers = operation is torch.ops.aten.index.Tensor
            if not is_by_numbers or any(each is not None and each.dtype == torch.bool for each in arguments[1]):
                raise RuntimeError(f"{operation} is not permitted when stream is capturing")
        result = operation(*arguments, **options or {})
        self.operations.append((operation, arguments, options or {}, result))
        return result

    def replay(self):
        Graph.replays += 1
        for operation, arguments, options, result in self.operations:
            again = operation(*arguments, **options)
            for held, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if torch.is_tensor(held) and held.data_ptr() != new.data_ptr():
                    held.copy_(new)


@pytest.fixture
def graphs(monkeypatch):
    @contextmanager
    def capture(graph, **_):
        with graph:
            yield

    stream = SimpleNamespace(wait_stream=lambda _: None)
    cuda = {"CUDAGraph": Graph, "graph": capture, "graph_pool_handle": object, "stream": nullcontext}
    for name, value in (cuda | dict.fromkeys(("Stream", "current_stream"), lambda: stream)).items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(decoding, "_has_graphs", lambda _: True)
    monkeypatch.setattr(Graph, "replays", 0)


@pytest.mark.parametrize("model_type", ["llama", "mistral", "qwen3", "gemma3_text"])
def test_a_captured_step_can_be_replayed_for_later_tokens_and_other_prompts(graphs, caplog, model_type):
    model, prompts = answering(model_type), prompts_of(20)
    assert in_slots(model, prompts, 7) == alone(model, prompts)
    assert Graph.replays > 5
    assert "cudaGraphs is left out" not in caplog.text


def test_a_step_that_waits_for_the_device_runs_without_a_graph(graphs, caplog):
    model, prompts = answering(), prompts_of(20)
    model.model.norm.register_forward_pre_hook(lambda _, inputs: inputs[0].sum().item() and None)
    assert in_slots(model, prompts, 7) == alone(model, prompts)
    assert Graph.replays == 0
    assert caplog.text.count("cudaGraphs is left out") == 1
