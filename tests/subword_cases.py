"""A chain and options for each tokenizer, with tiny models, for the test of every transform's contract."""

import json
import math
from collections import Counter

from onthefly.subwords.learn import learn


def cases(folder, text):
    """For each transform's name, a chain that has it and the options of that chain. Sampling is on."""
    words = Counter(word for line in text for word in line.split(" ") if word)
    size = len(set("".join(text))) + 60
    files = {
        "merges": learn("bpe", text, 60, {"min_frequency": 1}),
        "unigram.model": learn("sentencepiece", text, size, {"hard_vocab_limit": False, "character_coverage": 1.0}),
        "lexicon": "".join(f"{count} {morph}\n" for morph, count in morphs(words).items()).encode(),
        "table": "".join(f"{word}\t▁{word[:2]} {word[2:]}\n" for word in words).encode(),
        "tokenizer.json": tokenizer_json(morphs(words)).encode(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)

    def both(**options):
        return {f"{side}_{key}": value for key, value in options.items() for side in ("src", "tgt")}

    def model(name, **options):
        return both(subword_model=str(folder / name), subword_alpha=0.3, **options)

    lexicon = {"segmentation_model": str(folder / "lexicon")}
    onmt = model("merges", subword_type="bpe", onmttok_kwargs="{'mode': 'aggressive', 'joiner_annotate': True}")
    return {
        "bpe": (["bpe"], model("merges")),
        "sentencepiece": (["sentencepiece"], model("unigram.model", subword_nbest=-1)),
        "retokenize": (["retokenize"], model("unigram.model", subword_nbest=-1, detokenizer="none")),
        "onmt_tokenize": (["onmt_tokenize"], onmt),
        "huggingface": (["huggingface"], model("tokenizer.json", subword_nbest=-1)),
        "huggingface_tokenize": (["huggingface_tokenize"], model("tokenizer.json", subword_nbest=-1)),
        "characters": (["characters"], {"character_atoms": ["th", "ch"]}),
        "pretokenize": (["pretokenize"], {}),
        "detokenize": (["pretokenize", "detokenize"], {}),
        "deterministic_segmentation": (["deterministic_segmentation"], {"segmentation_model": str(folder / "table")}),
        "morfessor_em": (["pretokenize", "morfessor_em"], lexicon),
        "morfessor_em_taboo": (["pretokenize", "morfessor_em_taboo"], lexicon),
        "morfessor_em_taboo_reordered": (["pretokenize", "morfessor_em_taboo_reordered"], lexicon),
        "taboo": (["taboo"], {"segmentation_model": str(folder / "unigram.model")}),
    }


def morphs(words):
    """Every stretch of up to three characters of the words and their spacers."""
    return Counter(
        f"▁{word}"[start : start + size]
        for word in words
        for size in (1, 2, 3)
        for start in range(len(word) + 2 - size)
    )


def tokenizer_json(counts, specials=("<pad>", "</s>", "<unk>")):
    """A Unigram tokenizer laid out like T5's."""
    total = sum(counts.values())
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    scores = [[token, 0.0] for token in specials] + [
        [piece, math.log(count / total)] for piece, count in counts.items()
    ]
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": [{"id": number, "content": token, **flags} for number, token in enumerate(specials)],
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace]},
            "decoder": metaspace,
            "model": {"type": "Unigram", "unk_id": specials.index("<unk>"), "vocab": scores},
        }
    )
