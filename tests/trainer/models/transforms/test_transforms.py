"""Each transform is compared with the stock model before it is used, and a wrong one is dropped."""

import copy
import importlib.util
import inspect
import sys
from collections import Counter
from functools import cache, partial
from itertools import accumulate
from types import ModuleType

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM, BitsAndBytesConfig
from transformers.integrations import hub_kernels
from transformers.models.qwen3_5 import modeling_qwen3_5
from trl.kernels import chunked_logprob

from finetune_api.status.plan import TOKENS_IN_A_BLOCK_OF_LOGITS, TOKENS_IN_A_SOFTMAX
from finetune_trainer.data.tokens.encoding import IGNORED
from finetune_trainer.loop.losses import summed_loss, with_learned_tokens
from finetune_trainer.models import attention
from finetune_trainer.models.probing import equivalence
from finetune_trainer.models.probing.reduced_model import layer_signature
from finetune_trainer.models.structure import layers_of
from finetune_trainer.models.transforms import adapters, compiling, linear_attention, logits
from finetune_trainer.patches.lazy_imports import import_bitsandbytes
from tests.support.families import FAMILIES
from tests.support.small_models import small_model
from tests.support.transforms import adapted, batch_of, transformed

IN_BF16 = partial(torch.autocast, "cpu", torch.bfloat16)
LENGTHS = [(5 + 3 * number, 32, 7)[: 1 + number % 3] for number in range(20)]
# After the check, and after all lengths. docs/how-it-works/performance.md has the reasons.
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
    monkeypatch.setattr(logits, "TOKENS_IN_A_BLOCK_OF_LOGITS", 5)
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
def test_the_check_leaves_a_quantized_model_as_it_was(bits, tmp_path):
    import_bitsandbytes()
    small_model("llama").save_pretrained(tmp_path)
    options = {"quantization_config": BitsAndBytesConfig(**{bits: True}), "device_map": "cpu", "dtype": torch.bfloat16}
    tried, untouched = (AutoModelForCausalLM.from_pretrained(tmp_path, **options) for _ in range(2))
    assert "oneKernelAttention" in applied(transformed(tried))
    batch = batch_of((11,))
    ours, theirs = (equivalence.hidden_states(each.train(), batch).float() for each in (tried, untouched))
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
        ("fusedAdapters", partial(_doubled, adapters._AdaptedProduct, "forward"), "the output differs"),
        (
            "fusedAdapters",
            partial(_doubled, adapters._AdaptedProduct, "backward", pick=_one_wrong_gradient),
            "the gradient of model.layers.0.self_attn.q_proj.lora_A",
        ),
        ("learnedLogits", partial(_doubled, logits, "_loss_of", pick=lambda loss: loss * torch.nan), "nan"),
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


def test_a_grouped_product_that_fails_takes_no_other_transform_with_it(monkeypatch):
    moe = sys.modules["transformers.integrations.moe"]
    _doubled(moe, "grouped_mm_experts_forward", monkeypatch, pick=lambda _: 1 / 0)
    reasons = transformed(small_model("mixtral"))
    assert "ZeroDivisionError" in reasons["groupedExperts"]
    assert reasons["oneKernelAttention"] is None


def test_a_transform_is_checked_with_the_dropout_that_it_will_train_with(monkeypatch):
    assert transformed(adapted(small_model("llama"), lora_dropout=0.3))["fusedAdapters"] is None
    fused = adapters._Fused.forward
    monkeypatch.setattr(adapters._Fused, "forward", lambda layer, inputs: fused(layer.eval(), inputs))
    assert "differs" in transformed(adapted(small_model("llama"), lora_dropout=0.3))["fusedAdapters"]


def test_a_triton_head_that_fails_leaves_its_work_to_plain_torch(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "triton" or find_spec(name))
    monkeypatch.setattr(chunked_logprob, "_TRITON_AVAILABLE", True)
    monkeypatch.setattr(chunked_logprob, "_use_triton", lambda _: chunked_logprob._TRITON_AVAILABLE)
    monkeypatch.setattr(chunked_logprob, "_forward_kernel", {})
    model = adapted(small_model("llama"))
    assert transformed(model)["tritonHead"].startswith("Dropped: KeyError")
    assert loss_and_gradients(model)[0].isfinite()


@pytest.mark.parametrize("wrong", [None, "chunk_gated_delta_rule", "fused_recurrent_gated_delta_rule"])
def test_a_packages_kernels_for_linear_attention_are_used_only_if_all_are_right(wrong, monkeypatch):
    package, plain = ModuleType("other_kernels"), {}
    monkeypatch.setitem(sys.modules, package.__name__, package)
    monkeypatch.setattr(hub_kernels, "use_kernel_forward_from_hub", lambda _: lambda function: function)
    monkeypatch.setattr(hub_kernels, "_KERNELS_INTERNAL_PATH_MAPPINGS", {})
    for name in ("chunk_gated_delta_rule", "fused_recurrent_gated_delta_rule"):
        theirs = f"torch_{name.removeprefix('fused_')}"
        plain[theirs] = function = inspect.unwrap(getattr(modeling_qwen3_5, theirs))

        def kernel(*arguments, g, beta, use_qk_l2norm_in_kernel, function=function, scale=1 + (name == wrong) / 2):
            output, state = function(*arguments, g=g, beta=beta, use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel)
            return output * scale + (scale - 1) * output.roll(1, -1), state

        setattr(package, name, kernel)
        wrapped = hub_kernels.use_kernel_func_from_hub_with_fallback(name, package.__name__)(function)
        monkeypatch.setattr(modeling_qwen3_5, theirs, wrapped)
    monkeypatch.setattr(linear_attention, "_kernels_of", cache(linear_attention._kernels_of.__wrapped__))
    reason = transformed(small_model("qwen3_5_text"), "fp32")["linearAttention"]
    assert "differs" in reason if wrong else reason is None
    assert {getattr(modeling_qwen3_5, name) is function for name, function in plain.items()} == {bool(wrong)}


@pytest.mark.parametrize("cap", [None, 30.0])
def test_the_loss_holds_no_more_bytes_for_its_logits_than_the_plan_counts(cap):
    tokens, words = 2 * TOKENS_IN_A_BLOCK_OF_LOGITS, 2000
    states, head = torch.randn(tokens, 8).bfloat16(), torch.randn(words, 8).bfloat16()
    with torch.profiler.profile(profile_memory=True) as profile:
        logits._SummedLoss.apply(states, head, torch.zeros(tokens, dtype=torch.long), cap, True)
    events = sorted(profile.profiler.kineto_results.events(), key=lambda each: each.start_ns())
    peak = max(accumulate(each.nbytes() for each in events if each.name() == "[memory]"))
    counted = words * (TOKENS_IN_A_BLOCK_OF_LOGITS * 2 + TOKENS_IN_A_SOFTMAX * 10)
    assert 0.85 * counted < peak < 1.01 * counted


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "Llama 3" else pytest.mark.models) for name in FAMILIES]
)
def test_each_kind_of_layer_is_one_graph_for_any_lengths(name, compilations, tmp_path):
    family = FAMILIES[name]
    model = adapted(family.auto_class.from_pretrained(family.build(tmp_path)))
    joined, kinds = attention.can_go_padding_free(model), {layer_signature(layer) for layer in layers_of(model)}
    reasons = transformed(model, compile=True, logits_once=True)
    assert not [each for each in reasons.values() if each and each.startswith("Dropped")]
    after_the_check = compilations.frame_count
    for lengths in LENGTHS if joined else [(4, *each) for each in LENGTHS]:
        with IN_BF16():
            equivalence.hidden_states(model.train(), batch_of(lengths, joined=joined)).float().sum().backward()
    assert (after_the_check, compilations.frame_count) == MORE_GRAPHS.get(name, (len(kinds), len(kinds)))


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
    monkeypatch.setattr(adapters._AdaptedProduct, "forward", fail)
    assert transformed(adapted(small_model("mistral")))["fusedAdapters"] == "Dropped: RuntimeError: refused ***"
