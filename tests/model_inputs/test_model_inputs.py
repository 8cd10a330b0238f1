"""`Batch.model_inputs`, against models that are given one document at a time."""

from dataclasses import replace

import pytest
import torch
from masks import mask_by_id
from streams import config, numbered, take

from onthefly import Loader, OnTheFlyError

transformers = pytest.importorskip("transformers")
SIZES = {"vocab_size": 64, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
BART = {f"{stack}_{key}": 2 for stack in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
MODELS = {
    "gpt2": {"initializer_range": 0.5},
    "llama": {"initializer_range": 0.5, "intermediate_size": 16},
    "bloom": {},
    "lfm2": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"], "num_key_value_heads": 2},
    "mbart": BART | {"init_std": 0.5},
    "t5": {"d_kv": 8, "d_ff": 16, "decoder_start_token_id": 2},
    "marian": BART | {"decoder_start_token_id": 2, "pad_token_id": 1, "init_std": 0.5},
}
LAYOUTS = [
    {},
    {"src_seq_length_trunc": 9, "fixed_shape": True},
    {"pack": 24},
    {"pack": 24, "batch_size": 1, "pack_mode": "split", "decoder_start_token": ""},
    {"pack": 11, "pack_mode": "concat", "fixed_shape": True},
]


def tiny(name, attention="eager", kind=None):
    torch.manual_seed(0)
    kind = kind or ("Seq2SeqLM" if name in ("t5", "marian", "mbart") else "CausalLM")
    made = transformers.AutoConfig.for_model(name, **SIZES | MODELS[name])
    return getattr(transformers, f"AutoModelFor{kind}").from_config(made, attn_implementation=attention).eval()


def batches(**keys):
    defaults = {"model_task": "lm", "batch_size": 4, "epochs": 1, "output": "torch"}
    return take(Loader(config({"a": numbered("a", 10) | {"tgt": ["y " * n for n in range(1, 11)]}}, **defaults | keys)))


def one_by_one(model, batch):
    """The mean loss, from the logits of each segment alone."""
    losses = []
    for row, length in enumerate(batch.tgt_lengths.tolist()):
        segments = torch.ones(length) if batch.tgt_segments is None else batch.tgt_segments[row, :length]
        for own in (segments == number for number in segments.unique()):
            ids = batch.tgt[row, :length][own]
            if batch.src is None:
                logits = model(ids[None]).logits
            else:
                logits = model(batch.src[None, row, : batch.src_lengths[row]], decoder_input_ids=ids[None]).logits
            loss = torch.nn.functional.cross_entropy(logits[0, :-1], ids[1:], reduction="none")
            losses.append(loss if batch.loss_mask is None else loss[batch.loss_mask[row, :length][own][1:] == 1])
    return torch.cat(losses).mean()


@pytest.fixture(params=[False, True], ids=["plain", "masked"])
def masked(request, monkeypatch):
    if request.param:
        mask_by_id(monkeypatch, lambda ids: ids % 2 == 1)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_causal_loss_is_that_of_the_documents_one_by_one(masked, name, attention):
    model = tiny(name, attention)
    for batch in (batch for keys in LAYOUTS for batch in batches(**keys)):
        torch.testing.assert_close(model(**batch.model_inputs(model)).loss, one_by_one(model, batch))


@pytest.mark.parametrize(("name", "attention"), [("t5", "eager"), ("marian", "eager"), ("marian", "sdpa")])
@pytest.mark.parametrize("keys", [{}, {"fixed_shape": True, "src_seq_length_trunc": 9, "tgt_seq_length_trunc": 12}])
def test_an_encoder_decoder_loss_is_that_of_the_pairs_one_by_one(masked, name, attention, keys):
    model = tiny(name, attention)
    for batch in batches(model_task="seq2seq", **keys):
        torch.testing.assert_close(model(**batch.model_inputs(model)).loss, one_by_one(model, batch))


def test_mbart_takes_empty_rows():
    model, keys = tiny("mbart"), {"fixed_shape": True, "src_seq_length_trunc": 9, "tgt_seq_length_trunc": 12}
    (batch,) = batches(model_task="seq2seq", batch_size=12, **keys)
    torch.testing.assert_close(model(**batch.model_inputs(model)).loss, one_by_one(model, batch))


def test_a_pretrained_model_keeps_packed_documents_apart(hub_file):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    hub_file(name, "config.json")
    folder = hub_file(name, "model.safetensors").parent
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    batch = batches(pack=16, pack_mode="concat", batch_size=2)[0]
    with torch.no_grad():
        torch.testing.assert_close(
            model(**batch.model_inputs(model)).loss, one_by_one(model, batch), atol=1e-3, rtol=1e-4
        )


@pytest.mark.parametrize(
    ("name", "keys"),
    [("gpt2", {}), ("llama", {"pack": 24}), ("t5", {"model_task": "seq2seq"}), ("mbart", {"model_task": "seq2seq"})],
)
def test_a_filler_and_a_batch_without_a_token_to_learn_teach_nothing(name, keys):
    model, batch = tiny(name), batches(**keys)[0]
    for idle in (replace(batch, filler=True), replace(batch, loss_mask=torch.zeros_like(batch.tgt))):
        loss = model(**idle.model_inputs()).loss
        loss.backward()
        assert (loss if batch.src is None else loss.nan_to_num()) == 0
        assert not torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None]).any()


@pytest.mark.parametrize("fixed_shape", [False, True])
def test_the_bounds_for_flash_attention_are_those_of_the_segments(fixed_shape):
    shapes = set()
    for batch in batches(pack=13, batch_size=3, fixed_shape=fixed_shape):
        inputs = batch.model_inputs()
        expected = torch.cat([row.unique_consecutive(return_counts=True)[1] for row in batch.tgt_segments])
        bounds, lengths = inputs["cu_seq_lens_q"], inputs["cu_seq_lens_k"].diff()
        assert (bounds.dtype, bounds[0], lengths[lengths != 0].tolist()) == (torch.int32, 0, expected.tolist())
        assert inputs["max_length_q"] == (13 if fixed_shape else expected.max())
        shapes.add(tuple(getattr(value, "shape", value) for value in inputs.values()))
    assert (len(shapes) == 1) == fixed_shape


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (None, {"model_task": "seq2seq", "pack": 24}, "cannot take packed rows"),
        (None, {"model_task": "seq2seq", "decoder_start_token": ""}, "would not be learned"),
        (None, {"output": "numpy"}, "Remove output: numpy"),
        (["t5"], {}, "Remove model_task: lm"),
        (["gpt2"], {"model_task": "seq2seq"}, "Set model_task: lm"),
        (["lfm2"], {"pack": 24}, "see each other"),
        (["bloom"], {"pack": 24}, "see each other"),
        (["marian", "eager", "CausalLM"], {}, "does not shift its labels"),
        (["t5"], {"model_task": "seq2seq", "decoder_start_token": "</s>"}, "starts its decoder with id 2"),
    ],
)
def test_a_layout_that_the_model_cannot_take_is_an_error(monkeypatch, model, keys, message):
    mask_by_id(monkeypatch, lambda ids: ids > 0)
    with pytest.raises(OnTheFlyError, match=message):
        batches(**keys)[0].model_inputs(model and tiny(*model))


def test_checking_a_model_leaves_its_modes_and_the_random_numbers_alone():
    model, batch = tiny("gpt2").train(), batches(pack=24)[0]
    model.transformer.drop.eval()
    modes, state = [module.training for module in model.modules()], torch.get_rng_state()
    batch.model_inputs(model)
    assert [module.training for module in model.modules()] == modes
    assert torch.equal(torch.get_rng_state(), state)
