"""Each transform is compared with the stock model before it is used, and a wrong one is dropped."""

import copy
import sys
from collections import Counter
from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from finetune_trainer.data.encoding import IGNORED
from finetune_trainer.libraries import import_bitsandbytes
from finetune_trainer.loop.losses import summed_loss, with_learned_tokens
from finetune_trainer.models import attention, proof
from finetune_trainer.models.shape import layers_of
from finetune_trainer.models.specimen import kind_of
from finetune_trainer.models.transforms import compiling, fused_adapters, learned_logits
from tests.support.families import FAMILIES
from tests.support.transforms import adapted, batch_of, transformed
from tests.trainer.test_fast_path import small_model

IN_BF16 = partial(torch.autocast, "cpu", torch.bfloat16)
LENGTHS = [(5 + 3 * number, 32, 7)[: 1 + number % 3] for number in range(20)]
# After the proof, and after all lengths. docs/speed.md has the reasons.
MORE_GRAPHS = {"gpt-oss": (7, 7), "Granite 4": (2, 4), "Nemotron-H": (3, 5)}


def applied(reasons):
    return {name for name, reason in reasons.items() if reason is None}


def loss_and_gradients(model, lengths=(11, 3, 9), autocast=IN_BF16):
    batch = batch_of(lengths)
    batch["labels"] = batch["input_ids"].masked_fill(batch["position_ids"] < 2, IGNORED)
    with autocast():
        loss, _ = summed_loss(model.train(), with_learned_tokens(lambda _: batch, model, []), whole_logits=False)
    weights = [each for each in model.parameters() if each.requires_grad]
    return loss.detach(), torch.cat([each.flatten() for each in torch.autograd.grad(loss * 3, weights)])


@pytest.fixture
def compilations(monkeypatch):
    """Counts the graphs, and runs them with no code generated."""
    counter = CompileCounterWithBackend("aot_eager")
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter))
    yield counter
    compiling._compiled_class.cache_clear()
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("model_type", "lora", "changes"),
    [
        ("llama", {}, {"num_key_value_heads": 2}),
        ("qwen2", {"bias": "all"}, {}),
        ("llama", {"lora_dropout": 1e-9}, {}),
        ("gemma3_text", None, {"final_logit_softcapping": 2.0}),
        ("llama", None, {"tie_word_embeddings": True}),
    ],
)
def test_a_transformed_model_has_the_loss_and_the_gradients_of_the_stock_one(model_type, lora, changes, monkeypatch):
    monkeypatch.setattr(learned_logits, "TOKENS_IN_A_BLOCK_OF_LOGITS", 5)
    model = small_model(model_type, **changes)
    model = model if lora is None else adapted(model, "fp32", **lora)
    stock = copy.deepcopy(model)
    transformed(stock, "fp32", "gaudi")
    wanted = {"attention", "learnedLogits"} | (set() if lora is None else {"fusedAdapters"})
    assert applied(transformed(model, "fp32", logits_once=True)) == wanted
    ours, theirs = (loss_and_gradients(each, autocast=torch.enable_grad) for each in (model, stock))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("model_type", ["mistral", "deepseek_v3"])
def test_a_gpu_gets_one_kernel_for_all_rows_with_a_window_or_with_smaller_values(model_type):
    assert "oneKernelAttention" in applied(transformed(adapted(small_model(model_type))))


@pytest.mark.parametrize("bits", ["load_in_4bit", "load_in_8bit"])
def test_the_proof_leaves_a_quantized_model_as_it_was(bits, tmp_path):
    import_bitsandbytes()
    small_model("llama").save_pretrained(tmp_path)
    options = {"quantization_config": BitsAndBytesConfig(**{bits: True}), "device_map": "cpu", "dtype": torch.bfloat16}
    tried, untouched = (AutoModelForCausalLM.from_pretrained(tmp_path, **options) for _ in range(2))
    assert "oneKernelAttention" in applied(transformed(tried))
    batch = batch_of((11,))
    ours, theirs = (proof.hidden_states(each.train(), batch).float() for each in (tried, untouched))
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


def _doubled(owner, name, monkeypatch, pick=lambda result: 2 * result):
    plain = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **options: pick(plain(*arguments, **options)))


def _without_the_window(monkeypatch):
    plain = attention.varlen.varlen_attn
    monkeypatch.setattr(attention.varlen, "varlen_attn", lambda *a, **k: plain(*a, **k | {"window_size": (-1, 0)}))


def _one_wrong_gradient(gradients):
    return (*gradients[:3], gradients[3] * 1.2, *gradients[4:])


@pytest.mark.parametrize(
    ("name", "spoil", "said"),
    [
        ("oneKernelAttention", partial(_doubled, attention.varlen, "varlen_attn"), "the output differs"),
        ("oneKernelAttention", _without_the_window, "the output differs"),
        ("oneKernelAttention", partial(_doubled, attention.varlen, "varlen_attn", pick=lambda _: 1 / 0), "ZeroDiv"),
        ("fusedAdapters", partial(_doubled, fused_adapters._AdaptedProduct, "forward"), "the output differs"),
        (
            "fusedAdapters",
            partial(_doubled, fused_adapters._AdaptedProduct, "backward", pick=_one_wrong_gradient),
            "the gradient of model.layers.0.self_attn.q_proj.lora_A",
        ),
        ("learnedLogits", partial(_doubled, learned_logits, "_loss_of", pick=lambda loss: loss * torch.nan), "nan"),
    ],
)
def test_a_transform_that_gives_wrong_numbers_is_dropped_and_leaves_no_trace(name, spoil, said, monkeypatch):
    model = adapted(small_model("mistral", sliding_window=4096))
    for key, weight in model.named_parameters():  # as a new adapter has it
        weight.data *= "lora_B" not in key
    stock = copy.deepcopy(model)
    transformed(stock, accelerator="gaudi")
    spoil(monkeypatch=monkeypatch)
    reasons = transformed(model, logits_once=True)
    assert reasons[name].startswith("Dropped: ")
    assert said in reasons[name]
    assert applied(reasons) >= {"oneKernelAttention", "fusedAdapters", "learnedLogits"} - {name}
    (loss, gradients), (wanted, of_the_stock) = loss_and_gradients(model), loss_and_gradients(stock)
    assert loss.item() == pytest.approx(wanted.item(), rel=0.01)
    assert (gradients - of_the_stock).norm() < 0.05 * of_the_stock.norm()


@pytest.mark.parametrize("fault", ["wrong", "raises"])
def test_a_compiler_that_fails_is_named_and_dropped(fault, compilations, monkeypatch):
    def backend(graph, _):
        assert fault == "wrong", "no C compiler"
        return lambda *inputs: [each * 1.5 + 1 for each in graph(*inputs)]

    monkeypatch.setattr(torch, "compile", partial(torch.compile.func, backend=backend))
    model = small_model("llama")
    reason = transformed(model, compile=True)["compile"]
    assert ("no C compiler" if fault == "raises" else "differs from the stock layer's") in reason
    assert not hasattr(layers_of(model)[0], "failure_to_compile")


def test_experts_whose_grouped_product_is_wrong_go_one_by_one(monkeypatch):
    _doubled(sys.modules["transformers.integrations.moe"], "grouped_mm_experts_forward", monkeypatch)
    model = small_model("mixtral")
    assert "differs" in transformed(model, "fp32", "cpu")["groupedExperts"]
    assert model.config._experts_implementation == "eager"


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "Llama 3" else pytest.mark.models) for name in FAMILIES]
)
def test_each_kind_of_layer_is_one_graph_for_any_lengths(name, compilations, tmp_path):
    family = FAMILIES[name]
    model = adapted(family.auto_class.from_pretrained(family.build(tmp_path)))
    joined, kinds = attention.can_go_padding_free(model), {kind_of(layer) for layer in layers_of(model)}
    reasons = transformed(model, compile=True, logits_once=True)
    assert not [each for each in reasons.values() if each and each.startswith("Dropped")]
    of_the_proof = compilations.frame_count
    for lengths in LENGTHS if joined else [(4, *each) for each in LENGTHS]:
        with IN_BF16():
            proof.hidden_states(model.train(), batch_of(lengths, joined=joined)).float().sum().backward()
    assert (of_the_proof, compilations.frame_count) == MORE_GRAPHS.get(name, (len(kinds), len(kinds)))


class Traffic(TorchDispatchMode):
    """Counts the bytes that operations read and write, and the operations by name."""

    def __init__(self):
        super().__init__()
        self.bytes, self.calls = 0, Counter()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        self.calls[operation.__name__.partition(".")[0]] += 1
        if not operation.is_view and "view" not in operation.__name__:
            self.bytes += sum(each.nbytes for each in tree_leaves((arguments, result)) if torch.is_tensor(each))
        return result


def test_an_adapted_layer_moves_and_keeps_fewer_bytes_than_pefts():
    theirs = adapted(small_model("llama", hidden_size=128, intermediate_size=512))
    ours, counts = copy.deepcopy(theirs), []
    transformed(ours)
    for model in (ours, theirs):
        kept, states = {}, torch.randn(1, 2048, 128, dtype=torch.bfloat16, requires_grad=True)

        def keep(tensor, kept=kept):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with Traffic() as traffic:
            with IN_BF16(), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                output = layers_of(model)[0].mlp(states)
            output.backward(output.detach())
        counts.append((traffic.bytes, sum(kept.values())))
    assert counts[0][0] < 0.6 * counts[1][0]
    assert counts[0][1] < counts[1][1]


def test_a_gpus_micro_batch_never_waits_for_the_device():
    model = adapted(small_model("llama"))
    transformed(model, logits_once=True)
    batch = batch_of((11, 3, 9))
    batch = with_learned_tokens(lambda _: batch | {"labels": batch["input_ids"]}, model, [])
    with Traffic() as traffic, IN_BF16():
        summed_loss(model.train(), batch, whole_logits=False)[0].backward()
    assert traffic.calls["_varlen_attn"] == 4
    assert not traffic.calls.keys() & {"_local_scalar_dense", "nonzero", "index", "masked_select", "equal"}


def test_a_secret_in_an_error_does_not_reach_the_reason(monkeypatch):
    def fail(*_):
        raise RuntimeError("refused hf_onlyTheSecretMayHoldThis")

    monkeypatch.setenv("HF_TOKEN", "hf_onlyTheSecretMayHoldThis")
    monkeypatch.setattr(fused_adapters._AdaptedProduct, "forward", fail)
    assert transformed(adapted(small_model("mistral")))["fusedAdapters"] == "Dropped: RuntimeError: refused ***"
