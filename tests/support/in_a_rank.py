"""Checks and faults that a test puts into forked ranks, by naming them in IN_A_RANK. Each runs as its rank starts."""

import os
from contextlib import ExitStack
from functools import partial

import peft
import torch
from transformers import Trainer
from transformers.models.llama.modeling_llama import LlamaModel


def mend_ddp_under_debugging():
    """With TORCH_DISTRIBUTED_DEBUG=DETAIL, torch 2.13 crashes as DDP notes its own settings for a log."""
    torch.distributed.Logger.set_construction_data_and_log = lambda *_: None


def second_device():
    """In place of the stand-in's CPU. The log then has each micro batch's waits for it."""
    from tests.support.cuda_stand_in.second_device import DEVICE, waits

    os.environ["ACCELERATE_TORCH_DEVICE"], micro_batch = str(DEVICE), Trainer.training_step

    peft.peft_model.infer_device = lambda: "cpu"  # safetensors reads onto no device that it does not know

    def noting_waits(*arguments, **options):
        waits.clear()
        loss = micro_batch(*arguments, **options)
        print(f"Waits of a micro batch: {waits}")
        return loss

    Trainer.training_step = noting_waits


def compiler_that_needs_alignment():
    """Generates no code, but assumes what Inductor's CUDA kernels do: a weight that was aligned stays so."""

    def backend(graph, examples):
        is_weight = [isinstance(each, torch.nn.Parameter) and each.data_ptr() % 16 == 0 for each in examples]
        compiled = torch._dynamo.lookup_backend("aot_eager")(graph, examples)

        def run(*inputs):
            if any(was_aligned and each.data_ptr() % 16 for was_aligned, each in zip(is_weight, inputs, strict=True)):
                raise RuntimeError("CUDA error: misaligned address")
            return compiled(*inputs)

        return run

    torch.compile = partial(torch.compile, backend=backend)


def _after_llamas_forward(fault):
    forward = LlamaModel.forward

    def faulty(self, *arguments, **options):
        output = forward(self, *arguments, **options)
        if self.training and len(self.layers) > 1:  # not in the check, whose copy has one layer
            fault(self)
        return output

    LlamaModel.forward = faulty


def tensor_left_on_the_host():
    _after_llamas_forward(lambda model: model.norm.weight * torch.ones(len(model.norm.weight)))


def value_read_back():
    _after_llamas_forward(lambda model: model.norm.weight.sum().item())


def ranks_that_exchange_different_things():
    """The bytes are as many, so gloo alone would sum them without a word."""
    dtype = torch.int32 if os.environ["RANK"] == "0" else torch.float32
    _after_llamas_forward(lambda _: torch.distributed.all_reduce(torch.ones(4, dtype=dtype)))


def weight_used_outside_its_module():
    """Not by its name, since DeepSpeed would notice that and gather it."""
    _after_llamas_forward(lambda model: next(model.layers[0].mlp.parameters())[5])


def weights_packed_with_no_alignment():
    from finetune_trainer.training import building

    building._deepspeed_config = lambda context: context.channel.deepspeed_config()


def _illegal_access(*_):
    def fail(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    torch.cuda.synchronize = fail  # as does every later call to CUDA
    fail()


def illegal_access_of_fused_adapters():
    from finetune_trainer.models.transforms import adapters

    adapters._AdaptedProduct.forward = _illegal_access


def illegal_access_of_fused_adapters_in_a_step():
    _after_llamas_forward(lambda _: illegal_access_of_fused_adapters())


def dequantization_of_the_second_release():
    """Its QLoRA run was made on a CPU with AVX-512, where bitsandbytes misread the tiny model's weights."""
    from finetune_trainer.patches import bitsandbytes
    from tests.support.quantized import dequantize_as_with_avx512

    bitsandbytes._dequantize_by_blocks = lambda stock, keys, *arguments: dequantize_as_with_avx512(*arguments)


def one_dnn_on_any_cpu():
    """The log then says whether a product went through it."""
    from finetune_trainer.patches import one_dnn

    plain = one_dnn.one_dnn_linear
    one_dnn.why_not, one_dnn._SHORTEST_SIDE = lambda: None, 8
    one_dnn.one_dnn_linear = lambda *pair: print("A product through oneDNN") or plain(*pair)


def zero_3_module_by_module():
    """As on an architecture that is not known, and with TRL's loss."""
    from finetune_trainer.models.transforms import logits, whole_layers

    whole_layers.WholeLayers.why_not = logits.LearnedLogits.why_not = lambda *_: "A test has turned it off."


def counting_collectives():
    """The log then has each micro batch's collectives, and the most gathered weights that anything kept alive."""
    from deepspeed.utils import z3_leaf_module
    from torch.multiprocessing.reductions import StorageWeakRef
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    micro_batch, sizes, gathered, alive = Trainer.training_step, [], [], [0]

    class Counting(TorchDispatchMode):
        ignore_compile_internals = classmethod(lambda _: True)

        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            if operation.namespace == "c10d":
                tensors = (filter(torch.is_tensor, tree_leaves(each)) for each in arguments)
                sizes.append(max(sum(each.nbytes for each in of_an_argument) for of_an_argument in tensors))
            return operation(*arguments, **options or {})

    def note_weights(layer, *_):
        gathered.append(StorageWeakRef(layer.mlp.up_proj.weight.untyped_storage()))
        alive.append(sum(not each.expired() for each in gathered))

    def counted(trainer, *arguments, **options):
        sizes.clear()
        layers = [each for each in trainer.model.modules() if type(each).__name__ == "LlamaDecoderLayer"]
        with ExitStack() as hooks, Counting():
            for layer in layers if z3_leaf_module(layers[0]) else ():
                hooks.enter_context(layer.register_forward_pre_hook(note_weights))
            loss = micro_batch(trainer, *arguments, **options)
        print(f"A micro batch: {len(sizes)} collectives, {sum(sizes)} bytes, {max(alive)} layers held")
        return loss

    Trainer.training_step = counted


def check_that_no_reply_is_learned():
    """In the batch that TRL's loss gets, for the tiny model's tokenizer."""
    from trl import GRPOTrainer

    compute_loss = GRPOTrainer.compute_loss

    def checked(self, model, inputs, *arguments, **options):
        for ids, mask in zip(inputs["completion_ids"], inputs["tool_mask"] * inputs["completion_mask"], strict=True):
            assert "<|turn|>tool" not in self.processing_class.decode(ids[mask.bool()])
        return compute_loss(self, model, inputs, *arguments, **options)

    GRPOTrainer.compute_loss = checked
