"""Train tiny models with OpenNMT-py and eole on the starter corpus, import them, and compare.

    python tools/foreign_models.py [-fixtures] [NAME...]

The tools get environments in build/peers, and the models folders in build/foreign, where those that exist are kept.
With -fixtures, some of them are copied to tests/conversion/models.
"""

import argparse
import io
import shutil
import subprocess
import sys
from pathlib import Path

import sentencepiece
import yaml
from subword_nmt.learn_bpe import learn_bpe
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "benchmarks"), str(ROOT / "tests")]
from harness.systems import EOLE, OPENNMT, System  # noqa: E402
from imported_models import FIXTURES, LINES, LONGEST, compare, prompts, source_in, starter  # noqa: E402

from onthefly.errors import DataError  # noqa: E402

WORK = ROOT / "build" / "foreign"
OPENNMT2 = System("OpenNMT-py 2", "opennmt2", "OpenNMT-py==2.3.0", "configargparse subword-nmt torchtext==0.5.0")
STEPS, WIDTH = 200, 16
SPECIALS = ["<unk>", "<blank>", "<s>", "</s>"]


def both(**options):
    return {f"{side}_{key}": value for key, value in options.items() for side in ("src", "tgt")}


PIECES = {"sentencepiece": both(subword_model="pieces.model")}
MERGES = {"bpe": both(subword_model="merges.txt")}
JOINERS = {
    "onmt_tokenize": both(
        subword_model="merges.txt", subword_type="bpe", onmttok_kwargs={"mode": "aggressive", "joiner_annotate": True}
    )
}
BYTES = {"huggingface_tokenize": {"path": "tokenizer.json"}}
TAG = {"prefix": {"src_prefix": "<toy>", "tgt_prefix": ""}}
TIED = {"share_vocab": True, "share_embeddings": True, "share_decoder_embeddings": True}
BIASES = {"add_qkvbias": True, "add_ffnbias": True}
LM = {"model_task": "lm", "encoder_type": "transformer_lm", "decoder_type": "transformer_lm", "share_vocab": True}
EOLE_LM = {"architecture": "transformer_lm", "share_vocab": True, "rope_config": {"rotary_interleave": True}}
SINES = {"position_encoding": True}


def positions(kind, **more):
    return {"embeddings": {"word_vec_size": WIDTH, "position_encoding_type": kind, **more}}


# Each model's tool, its transforms with their options, and its other keys.
MODELS = {
    "opennmt2-sinusoids": (OPENNMT2, MERGES, SINES),
    "opennmt2-relative": (
        OPENNMT2,
        TAG | PIECES,
        TIED | {"max_relative_positions": 3, "pos_ffn_activation_fn": "gelu"},
    ),
    "opennmt2-lm": (OPENNMT2, JOINERS, LM | SINES),
    "opennmt2-rnn": (OPENNMT2, {}, {"encoder_type": "rnn", "decoder_type": "rnn", "layers": 1}),
    "opennmt3-sinusoids": (OPENNMT, JOINERS, SINES | BIASES | TIED | {"decoder_start_token": "</s>"}),
    "opennmt3-rotary": (
        OPENNMT,
        PIECES | TAG,
        TIED | {"max_relative_positions": -1, "layer_norm": "rms", "pos_ffn_activation_fn": "silu"},
    ),
    "opennmt3-concat": (
        OPENNMT,
        TAG | PIECES,
        SINES | {"position_encoding_type": "SinusoidalConcat", "save_format": "safetensors", "num_kv": 1},
    ),
    "opennmt3-relative": (OPENNMT, {}, {"max_relative_positions": 3, "pos_ffn_activation_fn": "gated-gelu"}),
    "opennmt3-lm": (OPENNMT, PIECES, LM | BIASES | {"max_relative_positions": -1, "rotary_interleave": False}),
    "opennmt3-alibi-lm": (OPENNMT, PIECES, LM | {"max_relative_positions": -2, "share_decoder_embeddings": True}),
    "eole-sinusoids": (EOLE, JOINERS, TIED | {"add_ffnbias": True}),
    "eole-rotary": (
        EOLE,
        PIECES | TAG,
        TIED
        | positions("Rotary")
        | {"rope_config": {"rotary_interleave": False}, "layer_norm": "rms", "mlp_activation_fn": "gated-silu"}
        | {"heads_kv": 1, "generator_bias": False, "add_qkvbias": True, "add_final_linear_bias": False},
    ),
    "eole-relative": (
        EOLE,
        PIECES,
        positions("Relative", n_positions=3) | BIASES | {"add_final_linear_bias": True, "mlp_activation_fn": "silu"},
    ),
    "eole-concat": (EOLE, PIECES, positions("SinusoidalConcat") | {"mlp_activation_fn": "gelu-tanh"}),
    "eole-alibi": (EOLE, PIECES, positions("Alibi", normalize=True) | {"mlp_activation_fn": "gated-gelu"}),
    "eole-lm": (EOLE, BYTES, EOLE_LM | positions("Rotary") | {"share_decoder_embeddings": True}),
    "eole-learned": (EOLE, PIECES, positions("Learned", n_positions=128)),
}
REFUSED = ("opennmt2-rnn", "eole-learned")
# Here a tool's own decoding is not the function that it trained and validated.
DECODED_WRONGLY = dict.fromkeys(("opennmt2-lm", "opennmt3-lm"), "OpenNMT-py skips a position after a prompt") | {
    "eole-relative": "eole counts distances from the end of its cache"
}
COMMITTED = ("opennmt2-relative", "opennmt2-sinusoids", "opennmt3-rotary", "opennmt3-concat", "eole-rotary", "eole-lm")

TRAINING = {
    "train_steps": STEPS, "valid_steps": STEPS, "save_checkpoint_steps": STEPS, "batch_size": 16, "valid_batch_size": 1,
    "bucket_size": 1024, "optim": "adam", "learning_rate": 0.01, "dropout": [0.0], "attention_dropout": [0.0],
    "normalization": "tokens", "num_workers": 0,
}  # fmt: skip
SIZES = {"hidden_size": WIDTH, "heads": 2, "transformer_ff": 24}


def write_subword_models(folder: Path, transforms: dict) -> None:
    lines = starter("train.en") + starter("train.toy") + ["<toy>"] * 50
    names = {value for options in transforms.values() for value in options.values() if isinstance(value, str)}
    if "pieces.model" in names:
        with (folder / "pieces.model").open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(lines), model_writer=file, vocab_size=96, minloglevel=2,
                normalization_rule_name="identity", character_coverage=1.0,
            )  # fmt: skip
    if "merges.txt" in names:
        with (folder / "merges.txt").open("w") as file:
            learn_bpe(io.StringIO("\n".join(lines)), file, 50)
    if "tokenizer.json" in names:
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        tokenizer.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=96, special_tokens=SPECIALS))
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 2)])
        tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        (folder / "src.vocab").write_text("".join(f"{tokenizer.id_to_token(number)}\n" for number in range(96)))


def prepare(folder: Path, tool: System, transforms: dict, keys: dict) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_subword_models(folder, transforms)
    lm = keys.get("model_task") == "lm" or keys.get("architecture") == "transformer_lm"
    texts = {name: starter(name) for name in ("train.en", "train.toy")}
    texts |= {name: starter(name)[:LINES] for name in ("valid.en", "valid.toy")}
    for name, lines in (texts | {"input.en": prompts() if lm else texts["valid.en"]}).items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    data = {
        name: {"path_src": f"{name}.en", "transforms": list(transforms)}
        | ({} if lm else {"path_tgt": f"{name}.toy"})
        | transforms.get("prefix", {})
        for name in ("train", "valid")
    }
    keys = dict(keys)
    common = {"data": data, "src_vocab": "./src.vocab", "tgt_vocab": "./tgt.vocab", "save_data": "./data", "seed": 1}
    common |= {key: keys.pop(key) for key in ("share_vocab", "decoder_start_token") if key in keys}
    if common.get("share_vocab"):
        del common["tgt_vocab"]
    search = {"src": "input.en", "output": "pred.txt", "beam_size": 1, "max_length": LONGEST, "batch_size": 1}
    search |= ({"transforms": list(transforms)} if transforms else {}) | (
        {} if tool is OPENNMT2 else {"max_length_ratio": 0}
    )
    text, train, translate = (eole_configs if tool is EOLE else opennmt_configs)(tool, transforms, keys)
    configs = {"vocab": common | text | {"n_sample": 2000}, "train": common | text | train}
    configs["translate"] = search | text | translate
    if tool is not EOLE:  # these are for translation; training reads them from the corpus
        configs["train"].pop("src_prefix", None)
    untagged = [name for name in transforms if name != "prefix"]
    if tool is OPENNMT and list(transforms)[-1:] == ["prefix"]:  # it cannot read the empty token that it would count
        configs["vocab"]["data"] = {name: entry | {"transforms": untagged} for name, entry in data.items()}
    if tool is OPENNMT2 and "prefix" in transforms:  # which translation lacks
        configs["translate"]["transforms"], tag = untagged, configs["translate"].pop("src_prefix")
        (folder / "input.en").write_text("".join(f"{tag} {line}\n" for line in texts["valid.en"]))
    if folder.name in REFUSED:
        del configs["translate"]
    for name, config in configs.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(config, allow_unicode=True))


def opennmt_configs(tool: System, transforms: dict, keys: dict) -> tuple[dict, dict, dict]:
    """The keys of the transforms, of training and of translation."""
    text = {key: str(value) for options in transforms.values() for key, value in options.items() if value}
    model = {"encoder_type": "transformer", "decoder_type": "transformer", "enc_layers": 1, "dec_layers": 2}
    model |= SIZES | {"rnn_size": WIDTH, "word_vec_size": WIDTH, "self_attn_type": "scaled-dot"}
    start = {"param_init": 0, "param_init_glorot": True, "save_model": "model"}
    return text, TRAINING | model | start | keys, {"model": f"model_step_{STEPS}.pt"}


def eole_configs(tool: System, transforms: dict, keys: dict) -> tuple[dict, dict, dict]:
    model = {"architecture": "transformer", "embeddings": {"word_vec_size": WIDTH}, "decoder": {"layers": 2}}
    model |= SIZES | ({} if keys.get("architecture") else {"encoder": {"layers": 1}}) | keys
    arithmetic = {"compute_dtype": "fp32", "self_attn_backend": "pytorch", "model_path": "model"}
    training = TRAINING | arithmetic | {"param_init_method": "xavier_uniform"}
    if keys.get("layer_norm") == "rms":  # whose weights eole's other methods leave unset
        training |= {"param_init_method": "uniform", "param_init": 0.4}
    return {"transforms_configs": transforms}, {"model": model, "training": training}, arithmetic


def train(names: list[str]) -> None:
    for tool in (OPENNMT2, OPENNMT, EOLE):
        wanted = [name for name in names if MODELS[name][0] is tool and not (WORK / name / "expected.json").exists()]
        for name in wanted:
            prepare(WORK / name, *MODELS[name])
        if wanted:
            driver = Path(__file__).with_name("foreign_driver.py")
            subprocess.run([tool.python(), driver, tool.key, *(WORK / name for name in wanted)], check=True)


def report(name: str) -> bool:
    folder = WORK / name
    if not (folder / "expected.json").exists():
        print(f"{name:20} its tool failed: see {folder / 'log.txt'}")
        return False
    if (folder / "tokenizer.json").exists():  # eole does not keep it with the model
        shutil.copy(folder / "tokenizer.json", folder / "model")
    try:
        difference, same = compare(folder, folder / "imported.pt")
    except DataError as error:
        print(f"{name:20} refused: {error}")
        return name in REFUSED
    print(f"{name:20} log-probabilities of a token differ by {difference:.1e}; {same} of {LINES} outputs are the same")
    if name in DECODED_WRONGLY:
        print(f"{'':20} {DECODED_WRONGLY[name]}")
    return difference < 1e-5 and (same == LINES or name in DECODED_WRONGLY)


def commit(name: str) -> None:
    folder, source = FIXTURES / name, source_in(WORK / name)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if source.is_dir():
        shutil.copytree(source, folder / source.name, ignore=shutil.ignore_patterns("optimizer.pt", "step_*"))
    else:
        for pattern in ("model_step_*", "pieces.model", "merges.txt"):
            for path in (WORK / name).glob(pattern):
                shutil.copy(path, folder)
    shutil.copy(WORK / name / "expected.json", folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("-fixtures", action="store_true")
    arguments = parser.parse_args()
    train(arguments.names)
    agreed = [report(name) for name in arguments.names]
    for name in COMMITTED if arguments.fixtures else ():
        commit(name)
    sys.exit(not all(agreed))
