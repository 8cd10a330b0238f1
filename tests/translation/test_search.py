"""The batched, cached search against twins that run the whole model on one whole sequence at a time."""

import itertools
import math
from collections import Counter

import pytest
import torch
from scipy import stats

from onthefly import Translator
from onthefly.model.checkpoint import Checkpoint
from onthefly.model.transformer import Sequences

END = "</s>"


class Twin:
    def __init__(self, path, prefix=()):
        checkpoint = Checkpoint.read(path)
        self.model, self.vocabulary, self.prefix = checkpoint.model(), checkpoint.vocabs.tgt, list(prefix)
        silent = ("<blank>", "<s>", "averyunlikelytoken")
        self.tokens = [token for token in self.vocabulary.tokens if not token.startswith(silent)]

    def row(self, tokens):
        return Sequences.padded(torch.tensor([[self.vocabulary.ids[t] for t in tokens]]), torch.tensor([len(tokens)]))

    @torch.no_grad()
    def next(self, line, output):
        """The log-probability of each token that may follow `output`."""
        src, prompt = (self.row(line.split()), self.prefix) if self.model.encoder else (None, line.split())
        log_probs = self.model(src, self.row(["<s>", *prompt, *output]))[0, -1].log_softmax(-1).tolist()
        return {token: log_probs[self.vocabulary.ids[token]] for token in self.tokens}

    def total(self, line, output):
        return sum(self.next(line, output[:n])[token] for n, token in enumerate([*output, END]))

    def beam_search(self, line, width, limit, divisor, allowed=lambda output, token: True):
        beam, found = [(0.0, [])], []
        while beam and (len(found) < width or beam[0][0] / divisor(len(beam[0][1])) > max(found)[0]):
            extensions = [
                (total + log_prob, [*output, token])
                for total, output in beam
                for token, log_prob in self.next(line, output).items()
                if allowed(output, token) and (len(output) < limit or token == END)
            ]
            extensions.sort(reverse=True)
            found += [(total / divisor(len(out)), out[:-1]) for total, out in extensions[:width] if out[-1] == END]
            beam = [(total, output) for total, output in extensions if output[-1] != END][:width]
        return sorted(found, reverse=True)


def assert_same(translations, expected):
    assert [text for text, _ in translations] == [" ".join(output) for _, output in expected]
    assert [score for _, score in translations] == pytest.approx([score for score, _ in expected], abs=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_relative_positions": -1},
        {"max_relative_positions": 3, "layers": 2},
        {"model_task": "lm"},
        {"model_task": "lm", "max_relative_positions": -1},
        {"model_task": "lm", "max_relative_positions": -2},
    ],
    ids=str,
)
@pytest.mark.parametrize("width", [1, 3])
def test_beam_search_equals_its_twin(make_checkpoint, lines, settings, width):
    path, lines = make_checkpoint(**settings), lines[:6]
    twin = Twin(path)
    found = Translator(path).translate_n_best(lines, beam_size=width, n_best=width, max_length=6, batch_size=4)
    for line, translations in zip(lines, found, strict=True):
        assert_same(translations, twin.beam_search(line, width, 6, lambda length: length)[:width])


@pytest.mark.parametrize(
    ("options", "divisor"),
    [
        ({"length_penalty": "none"}, lambda length: 1),
        ({"length_penalty": "avg", "alpha": 0.7}, lambda length: length**0.7),
        ({"length_penalty": "wu", "alpha": 2}, lambda length: ((5 + length) / 6) ** 2),
    ],
)
def test_a_wide_beam_ranks_every_possible_output(make_checkpoint, options, divisor):
    path = make_checkpoint(words="ab")
    twin = Twin(path)
    outputs = [list(each) for n in range(4) for each in itertools.product(["a", "b", "<unk>"], repeat=n)]
    expected = sorted(((twin.total("a b", out) / divisor(len(out) + 1), out) for out in outputs), reverse=True)
    (found,) = Translator(path).translate_n_best(["a b"], n_best=len(outputs) + 2, max_length=3, **options)
    assert_same(found[:-2], expected)
    assert found[-2:] == [("", -math.inf)] * 2


@pytest.mark.parametrize("size", [1, 2])
def test_rules_forbid_what_they_say(make_checkpoint, lines, size):
    def allowed(output, token):
        ngrams = [[*output, token][at : at + size] for at in range(len(output) + 2 - size)]
        repeats = ngrams and ngrams[-1] in ngrams[:-1] and "c" not in ngrams[-1]
        return token != "<unk>" and not repeats and (token != END or len(output) >= 5)

    path, lines = make_checkpoint(), lines[:4]
    rules = {"min_length": 5, "ban_unk_token": True, "block_ngram_repeat": size, "ignore_when_blocking": ["c"]}
    twin, translator = Twin(path), Translator(path, beam_size=2, n_best=2, max_length=7)
    found = translator.translate_n_best(lines, **rules)
    assert found != translator.translate_n_best(lines, **rules | {"block_ngram_repeat": 0})
    for line, translations in zip(lines, found, strict=True):
        assert_same(translations, twin.beam_search(line, 2, 7, lambda length: length, allowed)[:2])


def test_the_target_prefix_is_forced_and_removed(make_checkpoint, lines):
    path = make_checkpoint(tags=["<2de>"], transforms=["prefix"], tgt_prefix="<2de>", src_prefix="")
    twin = Twin(path, prefix=["<2de>"])
    for line, (found,) in zip(lines[:4], Translator(path).translate_n_best(lines[:4], max_length=4), strict=True):
        score, output = twin.beam_search(line, 5, 4, lambda length: length)[0]
        assert found.score == pytest.approx(score, abs=1e-4)
        assert found.text.replace("<2de>", "").split() == [token for token in output if token != "<2de>"]
        assert "<2de>" in output or "<2de>" not in found.text


def test_each_line_has_a_length_limit_of_its_own(make_checkpoint, caplog):
    translator = Translator(make_checkpoint(ending=-50), beam_size=1)

    def lengths(**options):
        return [len(text.split()) for text in translator.translate(["a b", "a " * 10], **options)]

    assert lengths(max_length=60) == [60, 60]
    assert lengths(max_length_ratio=1.5, max_length=15) == [8, 15]
    assert not caplog.text
    assert lengths() == [56, 80]
    assert "Line 1 and 1 more: the output did not end" in caplog.text


@pytest.mark.parametrize("raw", [False, True])
def test_an_ensemble_averages_its_models(make_checkpoint, raw):
    paths = [make_checkpoint("one.pt"), make_checkpoint("two.pt", seed=1, layers=2)]
    twins = [Twin(path) for path in paths]

    def mean(line, output):
        one, two = (twin.next(line, output) for twin in twins)
        return {t: math.log((math.exp(one[t]) + math.exp(two[t])) / 2) if raw else (one[t] + two[t]) / 2 for t in one}

    both = Twin(paths[0])
    both.next = mean
    (found,) = Translator(paths, avg_raw_probs=raw).translate_n_best(["a b c"], n_best=5, max_length=4)
    assert_same(found, both.beam_search("a b c", 5, 4, lambda length: length)[:5])


@pytest.mark.parametrize(("top_k", "top_p", "temperature"), [(-1, 0, 1), (3, 0, 2), (0, 0.9, 1.5)])
def test_samples_follow_the_narrowed_distribution(make_checkpoint, top_k, top_p, temperature):
    path = make_checkpoint(ending=-50)
    weights = {token: math.exp(value / temperature) for token, value in Twin(path).next("a b", []).items()}
    ranked = sorted(weights.keys() - {END}, key=weights.get, reverse=True)
    shares = itertools.accumulate(weights[token] / sum(weights.values()) for token in ranked)
    kept = ranked[: top_k if top_k > 0 else 1 + sum(share < (top_p or 2) for share in shares)]

    options = {"random_sampling_topk": top_k, "random_sampling_topp": top_p, "random_sampling_temp": temperature}
    found = Translator(path).translate_n_best(["a b"] * 40, n_best=50, max_length=1, **options)
    counts = Counter(text for translations in found for text, _ in translations)
    assert set(counts) <= set(kept) and len(kept) > 1
    expected = [2000 * weights[token] / sum(map(weights.get, kept)) for token in kept]
    assert stats.chisquare([counts[token] for token in kept], expected).pvalue > 0.001


def test_a_sample_has_the_score_of_its_text(make_checkpoint, lines):
    path = make_checkpoint()
    twin = Twin(path)
    found = Translator(path).translate_n_best(lines[:4], random_sampling_topk=-1, n_best=3, max_length=6)
    assert len({len(text.split()) for translations in found for text, _ in translations}) > 2
    for line, translations in zip(lines[:4], found, strict=True):
        for text, score in translations:
            assert score == pytest.approx(twin.total(line, text.split()) / (len(text.split()) + 1), abs=1e-4)


def test_samples_depend_on_the_seed_and_the_line_number_alone(make_checkpoint, lines):
    translator = Translator(make_checkpoint(), random_sampling_topk=-1, min_length=6, max_length=12)
    whole = translator.translate(lines)
    assert translator.translate(lines, batch_size=1) == whole
    assert translator.translate(lines, batch_size=12, batch_type="tokens") == whole
    assert [found.text for (found,) in translator.translate_n_best(lines[5:], first_line=6)] == whole[5:]
    assert translator.translate(lines, seed=2) != whole
    assert translator.translate(lines, seed=-1) != translator.translate(lines, seed=-1)
    assert len(set(translator.translate(["a b"] * 10))) > 5


@pytest.mark.parametrize(
    "options", [{"random_sampling_topk": 1}, {"random_sampling_topp": 1, "random_sampling_temp": 0}]
)
def test_sampling_from_one_token_is_greedy(make_checkpoint, lines, options):
    translator = Translator(make_checkpoint(), max_length=8)
    assert translator.translate(lines, **options) == translator.translate(lines, beam_size=1)
