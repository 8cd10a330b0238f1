"""Comparing an imported model with what the tool that trained it gave. tools/foreign_models.py uses this too."""

import json
from pathlib import Path

FIXTURES = Path(__file__).parent / "conversion" / "models"
LINES, LONGEST = 20, 40


def starter(name):
    return (Path(__file__).parents[1] / "onthefly" / "starter" / name).read_text("utf-8").splitlines()


def prompts():
    return [" ".join(line.split()[:3]) for line in starter("valid.en")[:LINES]]


def source_in(folder):
    return next(folder.glob("model_step_*.pt"), folder / "model")


def count_the_prefix(codec, vocabulary):
    """The other tools score a target's prefix too. OpenNMT-py 3.5 reads an empty one as <unk>, and writes it as ⁇."""
    encode, as_read = codec.encode, {vocabulary.ids.get("｟empty｠"): vocabulary.unk}
    codec.given = 1
    codec.encode = lambda *sides: [pair._replace(tgt=[as_read.get(n, n) for n in pair.tgt]) for pair in encode(*sides)]


def compare(folder, output):
    """The largest difference in a line's mean log-probability, and how many greedy outputs are the same."""
    from onthefly.conversion.convert import convert
    from onthefly.translation.scorer import PairScorer
    from onthefly.translation.translator import Translator

    checkpoint = convert(str(source_in(folder)))
    checkpoint.write(output)
    expected = json.loads((folder / "expected.json").read_text("utf-8"))
    src, tgt = starter("valid.en")[:LINES], starter("valid.toy")[:LINES]
    pairs = checkpoint.config.has_target
    scorer = PairScorer([output])
    count_the_prefix(scorer.pairs, checkpoint.vocabs.tgt)
    scores = scorer.score(src, tgt if pairs else None)
    differences = [
        abs(score.mean * score.length - total) / length
        for score, (total, length) in zip(scores, expected["scores"], strict=True)
    ]
    longest = LONGEST - len(scorer._codec.target_prefix)  # which is a part of their output
    outputs = Translator(output, beam_size=1, max_length=longest).translate(src if pairs else prompts())
    same = sum(
        ours.strip() == theirs.lstrip("⁇ ") for ours, theirs in zip(outputs, expected["translations"], strict=True)
    )
    return max(differences), same
