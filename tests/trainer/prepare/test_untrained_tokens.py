"""Tokens that the base model never trained are learned under LoRA unasked, and the merged model has them."""

import shutil

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from finetune_api.reasons import JobError
from finetune_api.spec.tuning import Lora
from finetune_api.status.plan import Hardware
from finetune_trainer.export.merging.merge import merge_adapter
from finetune_trainer.models.adapters.lora import lora_config
from finetune_trainer.models.loading.classes import AUTO_CLASSES, own_class
from finetune_trainer.prepare.untrained_tokens import untrained_among
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.progress import read_metrics
from tests.support.evaluating import complete, job_named, scores_of
from tests.support.families import FAMILIES
from tests.support.forked_ranks import outcome_of
from tests.support.run_folders import cut_back_to
from tests.support.tiny_model import build_model, pairs, write_jsonl
from tests.support.transforms import batch_of, transformed

END, TURN, TWINS = 1, 2, range(3, 23)  # those twins are bytes that the rows never have
RUN = {
    "model": {"uri": "./raw"},
    "lora": {},
    "training": {"globalBatchSize": 2, "maxSteps": 4, "learningRate": 0.01},
    "checkpoints": {"everySteps": 2, "keep": 9},
    "reporting": {"everySteps": 1},
}
ZERO_3 = {"compute": {"devicesPerNode": 2}, "deepspeed": {"stage": 3}}


def build_raw_model(folder, tied=True, untrained=(END, TURN)):
    """As pre-training leaves a model that has never seen its template's tokens."""
    weights = load_file(build_model(folder, tied=tied) / "model.safetensors")
    rows, head = [*untrained, *TWINS], weights.get("lm_head.weight", weights["model.embed_tokens.weight"])
    head[rows] = head[TWINS[0]] + 1e-3 * head[rows]
    if not tied:
        weights["model.embed_tokens.weight"][rows] *= 1e-6
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


@pytest.fixture
def train(ranks, job_file):
    def run(name="run", resumed_from=None, **changes):
        job = job_file(pod=f"{name}-{resumed_from}", **RUN | changes).model_copy(update={"run_name": name})
        if resumed_from:
            cut_back_to(RunFolder(job), resumed_from)
        channel = ranks(job)
        assert outcome_of(channel).kind == "Succeeded", "".join(log.read_text() for log in channel.folder.glob("*.log"))
        return RunFolder(job), [line.loss for line in read_metrics(RunFolder(job)) if line.step]

    return run


def untrained_ids(job_file, **changes):
    return RunFolder(job_file(**changes)).prepared_record().tokenizer.untrained_ids


def merged(folder):
    target = folder.local / "merged"
    list(merge_adapter(folder.job, folder.prepared_record(), folder.result(), folder.local / "adapter", target))
    return AutoModelForCausalLM.from_pretrained(target)


def chances_after_an_answer(model):
    row = pairs(1)[0]
    chat = [{"role": "user", "content": row["prompt"]}, {"role": "assistant", "content": row["completion"]}]
    tokenizer = AutoTokenizer.from_pretrained("raw")
    text = tokenizer.apply_chat_template(chat, tokenize=False).removesuffix("<|end|>\n")
    with torch.no_grad():
        return model.eval()(torch.tensor([tokenizer.encode(text, add_special_tokens=False)])).logits[0, -1].softmax(-1)


@pytest.mark.parametrize(("tied", "extra"), [(True, {}), (False, {"use_dora": True})])
def test_the_end_token_is_told_from_its_twins_and_no_other_row_changes(train, here, tied, extra):
    build_raw_model(here / "raw", tied)
    training = {"globalBatchSize": 4, "maxSteps": 40, "learningRate": 0.003}
    folder, _ = train(training=training, lora={"extraArgs": extra}, checkpoints={})
    facts, base = folder.prepared_record().facts, AutoModelForCausalLM.from_pretrained("raw")
    assert facts.trains.startswith("The embeddings of 2 untrained tokens; adapters on")
    assert "never trained" in facts.needs_merging

    whole = merged(folder)
    for layer in ("get_input_embeddings", "get_output_embeddings"):
        moved = (getattr(whole, layer)().weight != getattr(base, layer)().weight).any(dim=1)
        assert moved.nonzero().flatten().tolist() == [END, TURN]
    chances = chances_after_an_answer(PeftModel.from_pretrained(base, folder.local / "adapter"))
    assert chances[END] > 10 * chances[list(TWINS)].max()
    assert torch.allclose(chances_after_an_answer(whole), chances, atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(("tied", "bits"), [(True, "none"), (False, "4bit")])
def test_the_losses_are_the_same_under_zero_3_and_after_a_resume_on_it(train, here, tied, bits):
    build_raw_model(here / "raw", tied)
    model = {"uri": "./raw", "quantization": bits}
    whole_folder, whole = train("whole", model=model)
    # DeepSpeed would keep so small a model's weights gathered.
    releasing = {"stage3_max_reuse_distance": 0, "stage3_param_persistence_threshold": 0}
    zero_3 = ZERO_3 | {"compute": {"devicesPerNode": 2, "gradientCheckpointing": True}}
    zero_3["deepspeed"] = {"config": {"zero_optimization": {"stage": 3} | releasing}}
    folder, split = train(model=model, **zero_3)
    assert split == pytest.approx(whole, abs=2e-3)
    ours, theirs = (merged(each).get_output_embeddings().weight for each in (folder, whole_folder))
    assert torch.allclose(ours, theirs, atol=2e-3)
    assert train("whole", 2, model=model, **zero_3)[1] == pytest.approx(whole, abs=2e-3)


@pytest.mark.long
def test_the_rows_keep_their_own_rate_from_zero_2_to_one_device(train, here):
    build_raw_model(here / "raw")
    _, whole = train("whole")
    assert train(**ZERO_3 | {"deepspeed": {"stage": 2}})[1] == pytest.approx(whole, abs=1e-3)
    assert train("run", 2)[1] == pytest.approx(whole, abs=1e-3)


@pytest.mark.long
def test_grpo_trains_the_token_that_must_end_its_samples(train, here):
    build_raw_model(here / "raw")
    (here / "reward.py").write_text(
        "def letters(completions, **_):\n    return [len(set(str(each))) for each in completions]\n"
    )
    grpo = {"rewards": [{"uri": "./reward.py", "function": "letters"}], "numGenerations": 2, "maxCompletionLength": 4}
    folder, _ = train(method="grpo", grpo=grpo, training=RUN["training"] | {"extraArgs": {"beta": 0.1}})
    moved = merged(folder).lm_head.weight != AutoModelForCausalLM.from_pretrained("raw").lm_head.weight
    assert moved.any(dim=1).nonzero().flatten().tolist() == [END, TURN]


@pytest.mark.long
def test_qlora_in_bf16_with_offloaded_weights_is_scored_split_as_the_merged_model_scores(ranks, here):
    build_raw_model(here / "raw")
    changes = {"model": {"uri": "./raw", "quantization": "4bit"}, "lora": {}, "evaluation": {"maxNewTokens": 2}}
    changes |= {"training": {"precision": "bf16", "maxSteps": 4}, "deepspeed": {"stage": 3, "offload": "all"}}
    job = job_named("run", compute=ZERO_3["compute"], **changes)
    outcome = complete(ranks, job, hardware=Hardware(device_bytes=1))  # so that the weights stay split
    assert outcome.result.also_merged
    model = AutoModelForCausalLM.from_pretrained("runs/run/model", dtype=torch.float32)
    total = count = 0
    for row in Dataset.from_file("runs/run/prepared/eval.arrow"):
        ids, labels = torch.tensor([row["input_ids"]]), torch.tensor([row["labels"]])
        learned = int((labels[0, 1:] >= 0).sum())
        total, count = total + model(ids, labels=labels).loss.item() * learned, count + learned
    assert scores_of(outcome)["evalLoss"].tuned == pytest.approx(total / count, abs=0.02)


@pytest.mark.long
def test_dpo_goes_on_from_an_adapters_tokens_and_adds_its_own(train, job_file, here):
    build_raw_model(here / "raw")
    first, _ = train("first", dataset={"template": "plain"})
    assert first.prepared_record().tokenizer.untrained_ids == [END]
    rows = [{"prompt": row["prompt"], "chosen": row["completion"], "rejected": "no"} for row in pairs(8)]
    write_jsonl(here / "pairs.jsonl", rows)
    lora, gently = {"from": {"uri": "./runs/first/adapter"}}, RUN["training"] | {"learningRate": 1e-5}
    second, _ = train("second", method="dpo", dataset={"uri": "./pairs.jsonl"}, lora=lora, training=gently)
    start, end = (merged(each).get_input_embeddings().weight[[END, TURN]] for each in (first, second))
    assert all(0 < each < 1e-3 for each in (end - start).abs().amax(dim=1))


def test_a_model_that_knows_its_tokens_gets_a_plain_adapter(prepare, job_file):
    assert prepare(lora={}).facts.needs_merging is None
    assert untrained_ids(job_file, lora={}) == []


def test_a_model_on_the_hub_is_examined_without_a_download(prepare, job_file, here, hub, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(here / "cache"))
    shutil.copytree(build_raw_model(here / "raw", tied=False), hub / "models/org/raw")
    changes = {"model": {"uri": "hf://org/raw"}, "lora": {}}
    prepare(**changes)
    assert untrained_ids(job_file, **changes) == [END, TURN]
    assert {path.suffix for path in here.glob("cache/*/snapshots/*/*")} == {".json", ".jinja"}


def test_embeddings_that_take_no_single_rows_train_whole(prepare, here):
    build_raw_model(here / "raw")
    facts = prepare(model={"uri": "./raw"}, lora={"targetModules": ["q_proj", "embed_tokens"]}).facts
    assert facts.trains.startswith("Adapters on q_proj; all of") and facts.shape.trains_embeddings


def test_a_token_that_is_only_read_trains_only_if_it_is_blank_or_like_another_in_use():
    rows, ids = torch.randn(10, 64, generator=torch.Generator().manual_seed(0)), list(range(10))
    rows[1:5], rows[9] = rows[1].clone(), 0

    def found(used, taught=()):
        return untrained_among(rows, rows, ids, set(taught), dict.fromkeys(used, 0.99))

    assert (found([0, 1], [0]), found([0, 1], [1]), found([0, 1, 2]), found([0, 9])) == ([], [1], [1, 2], [9])


def test_a_reference_with_the_adapter_turned_off_has_the_base_models_output_layer(here):
    model = AutoModelForCausalLM.from_pretrained("model")
    stored = model.get_output_embeddings().weight.clone()
    adapted = get_peft_model(model, lora_config(Lora(), model, train_embeddings=False, untrained_ids=[END]))
    for weight in (each for each in adapted.parameters() if each.requires_grad):
        weight.data += 1
    assert not torch.equal(model.get_output_embeddings().weight, stored)
    with adapted.disable_adapter():
        assert torch.equal(model.get_output_embeddings().weight, stored)


@pytest.mark.parametrize("uri", ["./model", "./base"], ids=["tied", "untied"])
def test_the_output_layer_among_the_targets_trains_whole(train, uri):
    lora = {"targetModules": ["q_proj", "v_proj", "embed_tokens", "lm_head"]}
    folder, _ = train(model={"uri": uri}, lora=lora)
    whole, base = merged(folder), AutoModelForCausalLM.from_pretrained(uri)
    assert (whole.lm_head.weight != base.lm_head.weight).any(dim=1).all()
    ids = torch.arange(5, 25)[None]
    assert torch.allclose(
        whole(ids).logits, PeftModel.from_pretrained(base, folder.local / "adapter")(ids).logits, atol=1e-4
    )


def test_the_output_layer_alone_is_refused_with_the_cure(prepare):
    with pytest.raises(JobError, match=r"modulesToSave: \[lm_head\]"):
        prepare(lora={"targetModules": ["lm_head"]})


@pytest.mark.parametrize("uri", ["model", "base"], ids=["tied", "untied"])
def test_the_fast_path_gives_the_rows_their_gradients(here, uri):
    batch = batch_of([9, 7])
    tokens, gradients = batch["input_ids"][0], []
    for is_fast in (False, True):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_pretrained(uri)
        get_peft_model(model, lora_config(Lora(), model, train_embeddings=False, untrained_ids=[int(tokens[3])]))
        reasons = transformed(model, "fp32", "nvidia" if is_fast else "gaudi", logits_once=is_fast)
        if is_fast:
            assert reasons["learnedLogits"] is reasons["fusedAdapters"] is None
            loss = model(**batch, learned=torch.arange(8), targets=tokens[1:9])["loss"]
        else:
            loss = torch.nn.functional.cross_entropy(model(**batch).logits[0, :8], tokens[1:9], reduction="sum")
        gradients.append(
            torch.autograd.grad(loss, [each for name, each in model.named_parameters() if "delta" in name])
        )
    assert all(each.any() for each in gradients[0])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.models
@pytest.mark.parametrize("family", FAMILIES)
def test_in_every_family_the_rows_start_as_they_were_and_reach_the_output(tmp_path, family):
    config = AutoConfig.from_pretrained(folder := FAMILIES[family].build(tmp_path / "model"))
    model, ids = AUTO_CLASSES[own_class(config)].from_pretrained(folder).eval(), torch.arange(30, 40)[None]
    before = model(input_ids=ids).logits
    adapted = get_peft_model(model, lora_config(Lora(), model, train_embeddings=False, untrained_ids=[30, 50]))
    assert adapted.active_peft_config.trainable_token_indices
    assert torch.allclose(adapted(input_ids=ids).logits, before, atol=1e-5)
    for rows in (each for name, each in adapted.named_parameters() if "delta" in name):
        rows.data[1] += torch.randn_like(rows[1])
    changed = (adapted(input_ids=ids).logits - before).abs().amax(dim=(0, 1)) > 1e-4
    assert changed.nonzero().flatten().tolist() == [50]


def test_an_adapter_to_go_on_from_may_have_rows_far_up_the_vocabulary_but_none_on_the_output_layer(prepare, here):
    model = AutoModelForCausalLM.from_pretrained("base")
    model.resize_token_embeddings(2000, mean_resizing=False)
    model.save_pretrained("base")
    for name, settings in {
        "rows": {"trainable_token_indices": [1999]},
        "head": {"target_modules": ["lm_head"]},
    }.items():
        adapted = get_peft_model(AutoModelForCausalLM.from_pretrained("base"), LoraConfig(**settings))
        adapted.save_pretrained(name, save_embedding_layers=False)
    with pytest.raises(JobError, match="has an adapter on the output layer"):
        prepare(model={"uri": "./base"}, lora={"from": {"uri": "./head"}})
    assert "1 untrained token;" in prepare(model={"uri": "./base"}, lora={"from": {"uri": "./rows"}}).facts.trains
