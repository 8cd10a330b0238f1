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


def compare(folder, output):
    """The largest difference in a line's mean log-probability, and how many greedy outputs are the same."""
    from onthefly.conversion.convert import convert
    from onthefly.translation.scorer import Scorer
    from onthefly.translation.translator import Translator

    checkpoint = convert(str(source_in(folder)))
    checkpoint.write(output)
    expected = json.loads((folder / "expected.json").read_text("utf-8"))
    src, tgt = starter("valid.en")[:LINES], starter("valid.toy")[:LINES]
    pairs = checkpoint.config.has_target
    scorer = Scorer([output])
    scorer.pairs.given = 1  # the other tools also count a prefix of the target
    scores = scorer.score(src, tgt if pairs else None)
    differences = [
        abs(score.mean * score.length - total) / length
        for score, (total, length) in zip(scores, expected["scores"], strict=True)
    ]
    outputs = Translator(output, beam_size=1, max_length=LONGEST).translate(src if pairs else prompts())
    same = sum(ours.strip() == theirs for ours, theirs in zip(outputs, expected["translations"], strict=True))
    return max(differences), same
