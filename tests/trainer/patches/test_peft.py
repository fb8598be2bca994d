"""Each workaround for PEFT is still needed. The classes' source is read, since the patches last for the process."""

import inspect

import pytest
from peft import LoraConfig, get_peft_model
from peft.tuners.trainable_tokens import TrainableTokensLayer
from peft.utils.other import TrainableTokensWrapper
from safetensors.torch import load_file
from transformers import LlamaConfig, LlamaForCausalLM

from finetune_trainer.patches.peft import save_embeddings_once


@pytest.mark.parametrize(
    ("owner", "text"),
    [
        (TrainableTokensLayer, "def _collect_token_weights(self, weight: torch.Tensor, rows: torch.Tensor, embed_dim"),
        (TrainableTokensLayer, 'torch.device("cuda", torch.cuda.current_device())'),
        (TrainableTokensLayer, "return self.forward_adapters(x, self.active_adapters, *args, **kwargs)"),
        (TrainableTokensWrapper, "def _getattr_wrapped(self, name, modules)"),
        (TrainableTokensWrapper, 'return modules["token_adapter"].get_merged_weights('),
        (TrainableTokensWrapper, 'return name == "weight"'),
    ],
)
def test_trainable_tokens_still_assume_cuda_read_past_their_layer_and_have_no_bias(owner, text):
    assert text in inspect.getsource(owner)


def test_grown_embeddings_are_saved_twice_without_the_patch(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    LlamaForCausalLM(LlamaConfig(vocab_size=8, **sizes)).save_pretrained(tmp_path / "base")
    model = LlamaForCausalLM.from_pretrained(tmp_path / "base")
    model.resize_token_embeddings(9, mean_resizing=False)
    adapted = get_peft_model(model, LoraConfig(modules_to_save=["embed_tokens"]))

    def saved_embeddings():
        adapted.save_pretrained(tmp_path / "adapter")
        return sum(each.shape == (9, 8) for each in load_file(tmp_path / "adapter/adapter_model.safetensors").values())

    with pytest.warns(UserWarning, match="save_embedding_layers"):
        assert saved_embeddings() > 1
    save_embeddings_once(adapted)
    assert saved_embeddings() == 1
