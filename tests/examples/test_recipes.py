"""Each recipe makes its point in the batches, and trains, by the commands in its own header."""

import gzip
import json
import math
import re
import shlex
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from streams import TOY, take, texts

import onthefly
from onthefly.cli import build_vocab, debug_transforms, score, train, translate
from onthefly.cli.arguments import Parser

pytestmark = pytest.mark.usefixtures("checkout")
BRIEFLY = shlex.split("-train_steps 2 -valid_steps 2 -report_every 1 -layers 1 -num_workers 0 -bucket_size 256")
SMALL = shlex.split("-learn_subwords_size 120 -learn_subwords_lines 1000 -hidden_size 16 -model_dtype fp32")
LOW_RESOURCE_WEIGHTS = {
    "multi30k": [2, 3, 4],
    "synthetic": [2, 4, 5],
    "french": [3, 2, 1],
    "denoise": [2, 1, 0],
    "taboo": [1, 0, 0],
}
COMMANDS = {
    "build_vocab": (build_vocab, []),
    "debug_transforms": (debug_transforms, []),
    "score": (score, []),
    "train": (train, BRIEFLY),
    "translate": (translate, shlex.split("-max_length 3 -min_length 2 -beam_size 1")),
}


def run(line, keys=()):
    command, *words = shlex.split(line)
    module, flags = COMMANDS[command]
    module.add_arguments(parser := Parser())
    module.run(parser.parse_args([*words, *flags, *(keys if command != "translate" else ())]))


def follow_header(name, keys=()):
    text = re.sub(r"\\\n#", "", Path(f"examples/{name}.yaml").read_text())
    text = text.replace("threshold=-1.5", "threshold=-99")  # such a model finds everything unlikely
    for line in re.findall(r"^#   (.*)", re.sub(r"_step_\d+", "_step_2", text), re.MULTILINE):
        if line.startswith("onthefly "):
            run(line.removeprefix("onthefly "), keys)
        else:
            subprocess.run(line, shell=True, check=True)
    logs = list(Path("run", name).glob("*_metrics.jsonl"))
    assert logs
    for log in logs:
        records = [json.loads(line) for line in log.read_text().splitlines()]
        losses = [record["ppl"] for record in records if record["kind"] == "train"]
        assert len(losses) == 2 and all(map(math.isfinite, losses))
        assert log.with_name(log.name.replace("metrics.jsonl", "step_2.pt")).exists()


def loader_of(name, **keys):
    return onthefly.Loader(onthefly.load_config(f"examples/{name}.yaml", num_workers=0, output="numpy", **keys))


def examples_of(loader, count):
    """(corpus, line, source tokens, target tokens without <s> and </s>) of the rows of some batches."""
    batches = take(loader, count)
    src, tgt = texts(loader, batches, "src"), texts(loader, batches, "tgt")
    return [(key[0], key[1], src[key], tgt[key][1:-1]) for key in src]


def spelled(pieces):
    return "".join(pieces).replace("▁", " ").strip()


def lines_of(path):
    return ["", *Path(path).read_text().splitlines()]  # by line number


def shares(examples):
    return {name: count / len(examples) for name, count in Counter(example[0] for example in examples).items()}


def test_back_translation_tags_what_the_reverse_model_translated():
    follow_header("back_translation")
    english, toy, mono = (lines_of(TOY / name) for name in ("train.en", "train.toy", "mono.toy"))
    backwards = loader_of("back_translation", reverse=True, variables={"synthetic_weight": 0}, prob=0)
    for corpus, line, src, tgt in examples_of(backwards, 5):
        assert (corpus, spelled(src), spelled(tgt)) == ("parallel", toy[line], english[line])

    path = "run/back_translation/mono.en"
    translated = lines_of(path)
    examples = examples_of(loader_of("back_translation", variables={"translated": path}, bucket_size=256, prob=0), 60)
    for corpus, line, src, tgt in examples:
        expected = (english[line], toy[line]) if corpus == "parallel" else (f"<BT> {translated[line]}", mono[line])
        assert (spelled(src), spelled(tgt)) == expected
        assert src.count("<BT>") == (corpus == "synthetic")
    assert shares(examples) == pytest.approx({"parallel": 0.5, "synthetic": 0.5}, abs=0.03)


def test_filtering_keeps_the_pairs_that_score_above_the_threshold(caplog):
    follow_header("filtering")
    assert "looks like" not in caplog.text
    scores = [float(line.split("\t")[0]) for line in lines_of("run/filtering/crawl.scores")[1:]]
    threshold = sorted(scores)[5]
    examples = examples_of(loader_of("filtering", variables={"threshold": threshold}, bucket_size=256), 20)
    kept = {line for corpus, line, _, _ in examples if corpus == "crawl"}
    assert kept == {line for line, score in enumerate(scores, 1) if score >= threshold}


def test_multilingual_tags_each_direction_and_mixes_by_temperature():
    follow_header("multilingual")
    files = {"toy": "train", "xx": "valid"}
    sides = {
        other: {"en": lines_of(TOY / f"{file}.en"), other: lines_of(TOY / f"{file}.toy")}
        for other, file in files.items()
    }
    examples = examples_of(loader_of("multilingual", bucket_size=256), 60)
    for corpus, line, src, tgt in examples:
        source, target = corpus.split("-")
        text = sides[target if source == "en" else source]
        assert src[:2] == [f"<FROM_{source}>", f"<TO_{target}>"]
        assert (spelled(src[2:]), spelled(tgt)) == (text[source][line], text[target][line])
    large = 5000**0.2 / (5000**0.2 + 200**0.2) / 2
    expected = {"en-toy": large, "toy-en": large, "en-xx": 0.5 - large, "xx-en": 0.5 - large}
    assert shares(examples) == pytest.approx(expected, abs=0.03)


@pytest.fixture
def multi30k():
    """Toy text under Multi30k's names. The lines that no recipe may see are in Greek letters."""
    english, toy, mono = (lines_of(TOY / name)[1:201] for name in ("train.en", "train.toy", "mono.toy"))
    files = {
        "train.en": english * 25 + ["αβγ"] * 12000 + english[::-1] * 60,
        "train.de": toy * 25 + mono * 60 + ["δεζ"] * 12000,
        "train.fr": ["ηθι"] * 17000 + [line.upper() for line in toy[::-1]] * 60,
        **{"val.en": english[:5], "val.de": toy[:5], "test_2016_flickr.en": english[:5]},
    }
    Path("multi30k").mkdir()
    for name, lines in files.items():
        Path("multi30k", name).write_text("".join(f"{line}\n" for line in lines))
    Path("multi30k/train.fr.gz").write_bytes(gzip.compress(Path("multi30k/train.fr").read_bytes()))
    return {name: ["", *lines] for name, lines in files.items()}


def test_sampling_changes_the_pieces_of_the_same_5000_pairs(multi30k):
    follow_header("multi30k_sampling", SMALL)
    variables, splits = {"data": "multi30k", "run": "run/multi30k_sampling"}, {}
    for name in ("multi30k_small", "multi30k_sampling"):
        examples = examples_of(loader_of(name, variables=variables, epochs=1), None)
        assert {line: (spelled(src), spelled(tgt)) for _, line, src, tgt in examples} == {
            line: (multi30k["train.en"][line], multi30k["train.de"][line]) for line in range(1, 5001)
        }
        splits[name] = len({tuple(src) for _, _, src, _ in examples})
    assert splits["multi30k_small"] <= 200 and splits["multi30k_sampling"] > 1000


def test_low_resource_moves_from_its_other_tasks_to_translation(multi30k):
    follow_header("low_resource", SMALL)
    for vocabulary in ("run/reverse/vocab.txt", "run/low_resource/vocab.txt"):
        assert not re.search("[α-ω]", Path(vocabulary).read_text())
    loader = loader_of("low_resource", variables={"data": "multi30k"}, bucket_size=256, schedule=[40, 80])
    stages = [examples_of(loader, 40) for _ in range(3)]
    for stage, examples in enumerate(stages):
        tenths = {name: weights[stage] / 10 for name, weights in LOW_RESOURCE_WEIGHTS.items() if weights[stage]}
        assert shares(examples) == pytest.approx(tenths, abs=0.03)
    masks = [np.mean([src.count("<mask>") for name, _, src, _ in stage if name == "denoise"]) for stage in stages[:2]]
    assert masks == pytest.approx([1 / math.expm1(temperature) for temperature in (0.5, 1)], rel=0.3)
    expected = {
        "multi30k": ("<FROM_en> <TO_de>", multi30k["train.de"][:5001]),
        "synthetic": ("<FROM_en> <TO_de> <BT>", multi30k["train.de"][5000:17001]),
        "french": ("<FROM_en> <TO_fr>", multi30k["train.fr"][17000:]),
        "denoise": ("<FROM_de> <TO_de>", multi30k["train.de"][5000:17001]),
        "taboo": ("<FROM_de> <TO_de> <TABOO_AE_de>", multi30k["train.de"][5000:17001]),
    }
    for corpus, line, src, tgt in stages[0]:
        tags, targets = expected[corpus]
        assert " ".join(src).startswith(tags) and spelled(tgt) == targets[line]
        if corpus == "taboo":
            assert spelled(src[3:]) == targets[line]
            for one, other in zip(*(" ".join(side).split("▁") for side in (src[3:], tgt)), strict=True):
                assert all(len(piece) == 1 for piece in set(one.split()) & set(other.split()))


def test_bart_masks_spans_of_a_passage_and_keeps_its_target():
    follow_header("bart")
    english, examples = lines_of(TOY / "train.en"), examples_of(loader_of("bart"), 20)
    words = left = masks = 0
    for _, line, src, tgt in examples:
        sentences = [sentence.strip() for sentence in spelled(tgt).split("｟newline｠")]
        assert sentences == english[line : line + 3]
        words += sum(piece.startswith("▁") for piece in tgt)
        left += sum(piece.startswith("▁") for piece in src)
        masks += src.count("<mask>")
    assert 0.2 < 1 - left / words < 0.35  # spans may overlap
    assert 1.5 < (words - left) / masks < 3.5


def test_the_language_model_packs_whole_lines_into_full_rows():
    follow_header("language_model")
    loader, english = loader_of("language_model"), lines_of(TOY / "train.en")
    for batch in take(loader, 5):
        assert batch.src is None and batch.tgt.shape[1] <= 128
        for row in range(len(batch.tgt)):
            for segment, (_, _, line, _) in enumerate(batch.members[batch.members[:, 0] == row], start=1):
                inside = batch.tgt_segments[row] == segment
                pieces = [loader.vocabs.tgt.tokens[number] for number in batch.tgt[row, inside]]
                assert spelled(pieces) == f"<s> {english[line]}</s>"
                assert batch.tgt_positions[row, inside].tolist() == list(range(len(pieces)))
    assert loader.stats()["padding"] < 0.05


def test_the_language_model_loses_nothing_of_a_line_longer_than_a_row():
    run("build_vocab -config examples/language_model.yaml")
    Path("long.txt").write_text("the dog " * 200)
    loader = loader_of("language_model", variables={"train": "long.txt"}, epochs=1)
    vocabulary = loader.vocabs.tgt
    pieces = [vocabulary.tokens[number] for batch in loader for number in batch.tgt.flat]
    assert pieces.count("<s>") > 1
    assert Counter("".join(piece for piece in pieces if piece not in vocabulary.reserved)) == Counter("▁the▁dog" * 200)


def test_a_model_of_whole_documents_is_tuned_on_the_replies_of_chats(hub_file):
    tokenizer = pytest.importorskip("tokenizers").Tokenizer
    tokenizer = tokenizer.from_file(str(hub_file("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")))
    follow_header("chats")
    documents = [tokenizer.encode(path.read_text()).ids for path in Path("examples").glob("*.py")]
    batches = take(loader_of("documents", epochs=1, src_subword_alpha=0))
    found = Counter(number for batch in batches for number in batch.tgt[batch.tgt_segments > 0].tolist())
    assert found == Counter(number for ids in documents for number in [*ids, tokenizer.token_to_id("<|im_end|>")])

    chats, batch = lines_of("examples/chats.jsonl"), next(loader_of("chats"))
    messages = [message for line in batch.members[:, 2] for message in json.loads(chats[line])["messages"]]
    learned = tokenizer.decode(batch.tgt[batch.loss_mask == 1].tolist(), skip_special_tokens=False)
    assert learned == "".join(f"{message['content']}<|im_end|>" for message in messages[1::2])


def test_only_the_translation_after_a_prompt_is_learned():
    follow_header("prompts")
    loader, toy = loader_of("prompts"), lines_of(TOY / "train.toy")
    batch = next(loader)
    learned = spelled(loader.vocabs.tgt.tokens[number] for number in batch.tgt[batch.loss_mask == 1])
    assert [text.strip() for text in learned.split("</s>")[:-1]] == [toy[line] for line in batch.members[:, 2]]
    assert len(lines_of("run/prompts/test.toy")) == len(lines_of(TOY / "test.en"))
