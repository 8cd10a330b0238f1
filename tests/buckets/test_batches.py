import numpy as np
import pytest
from streams import TOY, config, numbered, rows, signatures, take, texts, write_lines

import onthefly
from onthefly import Loader

TOY_PAIRS = {"path_src": str(TOY / "train.en"), "path_tgt": str(TOY / "train.toy"), "max_lines": 1500}


def test_rows_are_the_lines_that_they_name():
    loader = Loader(config({"toy": TOY_PAIRS}, epochs=1, share_vocab=False, batch_type="tokens", batch_size=256))
    batches = take(loader)
    src, tgt = ((TOY / name).read_text().splitlines() for name in ("train.en", "train.toy"))
    assert texts(loader, batches) == {("toy", n, 0): src[n - 1].split() for n in range(1, 1501)}
    assert texts(loader, batches, "tgt") == {
        ("toy", n, 0): ["<s>", *tgt[n - 1].split(), "</s>"] for n in range(1, 1501)
    }
    for number, batch in enumerate(batches):
        assert batch.index == number
        for ids, lengths in ((batch.src, batch.src_lengths), (batch.tgt, batch.tgt_lengths)):
            assert ids.dtype == np.int64
            assert ids.shape[1] == lengths.max()
            assert np.array_equal(ids == loader.vocabs.tgt.pad, np.arange(ids.shape[1]) >= lengths[:, None])


@pytest.mark.parametrize("multiple", [1, 8])
def test_token_batches_stay_within_the_limit_and_nearly_fill_it(multiple):
    settings = {"batch_type": "tokens", "batch_size": 512, "batch_size_multiple": multiple, "epochs": 1}
    batches = take(Loader(config({"toy": TOY_PAIRS}, **settings)))
    cells = [len(batch.line) * max(batch.src.shape[1], batch.tgt.shape[1]) for batch in batches]
    assert max(cells) <= 512
    assert np.median(cells) > 420
    assert sum(len(batch.line) % multiple != 0 for batch in batches) <= 1
    assert cells != sorted(cells)


def test_sentence_batches_have_the_size_rounded_down_to_the_multiple():
    batches = take(Loader(config({"a": numbered("a", 100)}, batch_size=30, batch_size_multiple=4, epochs=1)))
    assert sorted(len(batch.line) for batch in batches) == [16, 28, 28, 28]


def test_an_example_wider_than_a_batch_is_dropped_in_training_and_goes_alone_in_validation():
    corpus = {"src": ["a b", "a " * 30, "b a"], "tgt": ["a"] * 3}
    settings = config({"a": corpus, "valid": corpus}, batch_type="tokens", batch_size=10, epochs=1)
    loader = Loader(settings)
    assert sorted(rows(loader, take(loader))) == [("a", 1, 0), ("a", 3, 0)]
    assert loader.stats()["corpora"]["a"]["dropped"] == {"longer than batch_size": 1}
    assert [sorted(batch.line.tolist()) for batch in Loader(settings, split="valid")] == [[1, 3], [2]]


def test_a_corpus_without_a_target_is_its_own_target():
    loader = Loader(config({"a": {"src": ["b c"]}}))
    batches = take(loader, 1)
    assert texts(loader, batches) == {("a", 1, 0): ["b", "c"]}
    assert texts(loader, batches, "tgt") == {("a", 1, 0): ["<s>", "b", "c", "</s>"]}


def test_a_language_model_has_one_side_with_the_source_options(noisy):
    corpus = {"path_src": str(TOY / "valid.toy")}
    model = {"transforms": ["bpe"], "src_subword_model": noisy["src_subword_model"], "src_subword_alpha": 1}
    loader = Loader(config({"a": corpus}, model_task="lm", share_vocab=False, **model))
    (batch,) = take(loader, 1)
    assert batch.src is None
    lines = (TOY / "valid.toy").read_text().splitlines()
    for (_, line, _), tokens in texts(loader, [batch], "tgt").items():
        assert [token.removesuffix("@@") for token in tokens[1:-1]] == list(lines[line - 1].replace(" ", ""))


def test_special_tokens_in_text_are_only_text_but_a_suffix_may_add_them():
    corpus = {"src": ["<s> a </s> <blank>"], "tgt": ["</s>"], "src_suffix": "</s>", "transforms": ["suffix"]}
    loader = Loader(config({"a": corpus}, max_unknown_rate=1))
    batches = take(loader, 1)
    assert texts(loader, batches) == {("a", 1, 0): ["<unk>", "a", "<unk>", "<unk>", "</s>"]}
    assert texts(loader, batches, "tgt") == {("a", 1, 0): ["<s>", "<unk>", "</s>"]}


def test_truncated_examples_are_counted_and_mentioned_once(caplog):
    data = {"a": {"src": ["a b c", "a", "a b c", "a b"], "tgt": ["a", "a b", "a b", "a"]}}
    loader = Loader(config(data, src_seq_length_trunc=2, tgt_seq_length_trunc=1, epochs=2))
    take(loader)
    assert loader.stats()["corpora"]["a"]["truncated"] == 6
    assert caplog.text.count("cut the end off") == caplog.text.count("cut the end off 3 of the first 4 lines") == 1


def test_sides_are_truncated_before_the_specials_are_added():
    loader = Loader(config({"a": {"src": ["a b c d"]}}, src_seq_length_trunc=3, tgt_seq_length_trunc=1))
    batches = take(loader, 1)
    assert [*texts(loader, batches).values(), *texts(loader, batches, "tgt").values()] == [
        ["a", "b", "c"],
        ["<s>", "a", "</s>"],
    ]


def test_the_decoder_start_token_can_be_another_special():
    loader = Loader(config({"a": {"src": ["a"]}}, decoder_start_token="</s>"))
    assert texts(loader, take(loader, 1), "tgt") == {("a", 1, 0): ["</s>", "a", "</s>"]}


def test_shuffle_false_draws_in_file_order():
    loader = Loader(config({"a": numbered("a", 50, shuffle=False)}, bucket_size=10, batch_size=10))
    assert [sorted(batch.line.tolist()) for batch in take(loader, 2)] == [[*range(1, 11)], [*range(11, 21)]]


def test_numeric_fields_reach_the_batch(tmp_path):
    path = write_lines(tmp_path / "a.tsv", [f"a\tb\t{line / 4}" for line in range(1, 9)])
    loader = Loader(config({"a": {"path_tsv": path, "fields": {"score": 3}}, "b": numbered("b", 8)}, batch_size=16))
    (batch,) = take(loader, 1)
    assert np.array_equal(batch.extra["score"], np.where(batch.corpus == 0, batch.line / 4, np.nan), equal_nan=True)


@pytest.mark.parametrize("reverse", [False, True])
def test_alignments_follow_tags_and_reversal(tmp_path, reverse):
    corpus = {
        "path_src": write_lines(tmp_path / "src", ["a b c", "d"]),
        "path_tgt": write_lines(tmp_path / "tgt", ["C A", "X D"]),
        "path_align": write_lines(tmp_path / "align", ["0-1 2-0", "0-1"]),
        "reverse": reverse,
    }
    loader = Loader(config({"a": corpus}, transforms=["prefix"], src_prefix="<x> <y>"))
    (batch,) = take(loader, 1)
    tokens = loader.vocabs.src.tokens
    linked = [(tokens[batch.src[row, i]], tokens[batch.tgt[row, j]]) for row, j, i in batch.align]
    assert sorted(pair[::-1] if reverse else pair for pair in linked) == [("a", "A"), ("c", "C"), ("d", "D")]


def test_dynamic_dict_numbers_each_examples_own_source_tokens(tmp_path):
    corpus = {"src": ["rare the rare odd", "the"], "tgt": ["odd other the", "rare"]}
    vocab = write_lines(tmp_path / "vocab", ["the\t5"])
    (batch,) = take(Loader(config({"a": corpus}, dynamic_dict=True, src_vocab=vocab, max_unknown_rate=1)), 1)
    order = np.argsort(batch.line)
    assert batch.src_copy[order].tolist() == [[2, 3, 2, 4], [2, 1, 1, 1]]
    assert batch.tgt_copy[order].tolist() == [[0, 4, 0, 3, 0], [0, 0, 0, 1, 1]]


@pytest.mark.parametrize("task", ["lm", "seq2seq"])
def test_packed_rows_hold_every_example_once_with_segments_and_positions(task):
    corpus = TOY_PAIRS if task == "seq2seq" else {"path_src": TOY_PAIRS["path_src"], "max_lines": 1500}
    settings = {"model_task": task, "epochs": 1, "batch_type": "tokens", "batch_size": 512}
    plain, packed = Loader(config({"toy": corpus}, **settings)), Loader(config({"toy": corpus}, **settings, pack=64))
    whole, batches = take(plain), take(packed)
    for side in ("src", "tgt")[task == "lm" :]:
        found = {}
        for batch in batches:
            ids, segments, positions = (getattr(batch, side + suffix) for suffix in ("", "_segments", "_positions"))
            assert ids.shape[1] <= 64
            assert np.array_equal((segments > 0).sum(axis=1), getattr(batch, f"{side}_lengths"))
            for row in range(len(ids)):
                members = batch.members[batch.members[:, 0] == row]
                assert members[0, 2] == batch.line[row]
                for segment, (_, _, line, epoch) in enumerate(members.tolist(), 1):
                    inside = segments[row] == segment
                    assert positions[row, inside].tolist() == [*range(inside.sum())]
                    found["toy", line, epoch] = [packed.vocabs.tgt.tokens[number] for number in ids[row, inside]]
        assert found == texts(plain, whole, side)
    fill = np.concatenate(
        [np.maximum(b.tgt_lengths, b.tgt_lengths if task == "lm" else b.src_lengths) for b in batches]
    )
    assert fill.mean() > 0.93 * 64
    assert packed.stats()["examples"] == 1500


def test_validation_is_finite_noise_free_and_the_same_each_time(noisy):
    valid = {"path_src": str(TOY / "valid.en"), "path_tgt": str(TOY / "valid.toy")}
    settings = noisy | {"data": noisy["data"] | {"valid": valid}}
    loader = Loader(settings, split="valid")
    first = signatures(loader)
    take(loader, 2)
    assert first == signatures(loader) == signatures(Loader(settings | {"seed": 7}, split="valid"))
    found = {line: " ".join(tokens).replace("@@ ", "") for (_, line, _), tokens in texts(loader, take(loader)).items()}
    assert found == {n: f"<2toy> {line}" for n, line in enumerate((TOY / "valid.en").read_text().splitlines(), 1)}


@pytest.mark.parametrize("world_size", [2, 3, 8])
def test_uneven_ranks_count_each_validation_example_once_and_never_mix_sets(world_size):
    data = {"a": numbered("a", 9), "valid": numbered("a", 5), "other": numbered("a", 3, split="valid")}
    loaders = [Loader(config(data, valid_batch_size=2), rank, world_size, "valid") for rank in range(world_size)]
    batches = [batch for loader in loaders for batch in loader]
    assert sorted(rows(loaders[0], batches)) == [("other", n, 0) for n in (1, 2, 3)] + [
        ("valid", n, 0) for n in range(1, 6)
    ]
    assert all(len(set(batch.corpus.tolist())) == 1 and not batch.filler for batch in batches)


def test_asking_for_a_missing_validation_set_is_an_error():
    with pytest.raises(onthefly.ConfigError, match="no validation set"):
        Loader(config({"a": numbered("a", 3)}), split="valid")


def test_stats_equal_a_count_of_the_batches(noisy):
    loader = Loader(noisy)
    batches = take(loader, 25)
    stats = loader.stats()
    tokens = sum(batch.src_lengths.sum() + batch.tgt_lengths.sum() for batch in batches)
    assert (stats["batches"], stats["tokens"]) == (25, tokens)
    assert stats["padding"] == pytest.approx(1 - tokens / sum(batch.src.size + batch.tgt.size for batch in batches))
    drawn = [name for name, _, _ in rows(loader, batches)]
    assert {name: corpus["examples"] for name, corpus in stats["corpora"].items()} == {n: drawn.count(n) for n in drawn}
    bpe = stats["corpora"]["parallel"]["transforms"]["bpe"]
    assert bpe["tokens_out"] > bpe["tokens_in"] > 0


def test_an_example_that_a_function_makes_anew_keeps_the_fields_of_its_line(tmp_path):
    code = ["import onthefly", "def anew(example, rng):", "    return [onthefly.Example(example.tgt, example.src)] * 2"]
    corpus = {"path_tsv": write_lines(tmp_path / "t.tsv", ["a\tb\t1", "c\td\t2"]), "fields": {"score": 3}}
    (batch,) = Loader(config({"a": corpus}, transforms=[write_lines(tmp_path / "my.py", code) + ":anew"], epochs=1))
    assert sorted(zip(batch.line, batch.extra["score"], strict=True)) == [(1, 1), (1, 1), (2, 2), (2, 2)]
