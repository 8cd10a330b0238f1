import logging
from collections import Counter

import pytest
from streams import config, numbered, rows, signatures, take, texts, write_lines

import onthefly
from onthefly import Loader


def counts(loader, batches):
    return Counter(name for name, _, _ in rows(loader, batches))


def names(loader, batches):
    return ["".join(sorted(counts(loader, [batch]))) for batch in batches]


@pytest.mark.parametrize("weights", [(7, 3), (0.999, 0.001), (0.1, 0.2), (1, 0)])
def test_shares_hold_to_within_one_line_after_every_bucket(weights):
    data = {name: numbered(name, 500, weight=weight) for name, weight in zip("ab", weights, strict=True)}
    loader, total = Loader(config(data, bucket_size=170, batch_size=200)), Counter()
    for bucket in range(1, 40):
        total += counts(loader, take(loader, 1))
        for name, weight in zip("ab", weights, strict=True):
            assert abs(total[name] - bucket * 170 * weight / sum(weights)) < 1.000001


def test_each_epoch_draws_every_line_once_in_a_new_order():
    loader = Loader(config({"a": numbered("a", 90)}, bucket_size=30, batch_size=30))
    epochs = [take(loader, 3) for _ in range(2)]
    for epoch, batches in enumerate(epochs):
        assert sorted(rows(loader, batches)) == [("a", line, epoch) for line in range(1, 91)]
    assert set(epochs[0][0].line.tolist()) != set(epochs[1][0].line.tolist())


def test_the_order_of_corpora_in_the_config_changes_nothing(noisy):
    backwards = noisy | {"data": dict(reversed(noisy["data"].items()))}
    assert signatures(Loader(noisy), 20) == signatures(Loader(backwards), 20)


def test_temperature_follows_a_power_of_the_sizes_times_the_weights():
    data = {"a": numbered("a", 1600), "b": numbered("b", 100, weight=2)}
    loader = Loader(config(data, mixing="temperature", mixing_temperature=2, bucket_size=120, batch_size=120))
    drawn = counts(loader, take(loader, 10))
    assert (drawn["a"], drawn["b"]) == (800, 400)


def test_sequential_takes_one_epoch_of_each_corpus_in_turn():
    loader = Loader(config({"b": numbered("b", 10), "a": numbered("a", 25)}, mixing="sequential", bucket_size=10))
    assert names(loader, take(loader, 8)) == [*"aaabaaab"]


def test_token_weights_are_shares_of_tokens():
    data = {"long": {"src": ["w " * 30] * 300}, "short": {"src": ["w w w"] * 3000}}
    loader = Loader(config(data, weight_unit="tokens", bucket_size=1100, batch_size=1100))
    drawn = counts(loader, take(loader, 2))
    assert drawn["long"] * 30 == pytest.approx(drawn["short"] * 3, rel=0.01)


def test_a_mixing_of_ones_own_is_asked_again_after_its_lines(tmp_path):
    code = ["import onthefly", "def behind(sources):", "    least = min(sources, key=lambda source: source.position)"]
    path = write_lines(tmp_path / "mix.py", [*code, "    return onthefly.Mix({least.name: 1}, lines=4)"])
    loader = Loader(config({"a": numbered("a", 50), "b": numbered("b", 50)}, mixing=f"{path}:behind"))
    assert [counts(loader, [batch]) for batch in take(loader, 4)] == [{"a": 4}, {"b": 4}] * 2


def test_a_mixing_that_asks_for_too_few_lines_to_share_still_advances(tmp_path):
    code = ["import onthefly", "asked = []", "def even(sources):", "    asked.append(1)", "    assert len(asked) < 99"]
    path = write_lines(tmp_path / "mix.py", [*code, "    return onthefly.Mix({'a': 1, 'b': 1}, lines=1)"])
    loader = Loader(config({"a": numbered("a", 50), "b": numbered("b", 50)}, mixing=f"{path}:even"))
    assert counts(loader, take(loader, 3)) == {"a": 3, "b": 3}


def test_a_mixing_that_names_no_corpus_is_refused(tmp_path):
    path = write_lines(tmp_path / "mix.py", ["def wrong(sources):", "    return {'z': 1}"])
    with pytest.raises(onthefly.ConfigError, match=r"positive shares to some of \['a'\]"):
        take(Loader(config({"a": numbered("a", 5)}, mixing=f"{path}:wrong")), 1)


def scheduled(**keys):
    data = {"a": numbered("a", 200, weight=[1, 0, 0]), "b": numbered("b", 200, weight=[0, 1, 0])}
    return config(data | {"c": numbered("c", 200, weight=[0, 0, 1])}, batch_size=4, bucket_size=28, **keys)


@pytest.mark.parametrize(("world_size", "accum"), [(1, 1), (1, 6), (2, 3), (3, 2)])
def test_the_mix_changes_exactly_after_the_named_update(world_size, accum):
    loaders = [Loader(scheduled(schedule=[3, 5], accum_count=accum), rank, world_size) for rank in range(world_size)]
    for loader in loaders:
        assert "".join(names(loader, take(loader, 7 * accum))) == "".join(name * accum for name in "aaabbcc")
        assert (loader.stage, loader.stats()["updates"]) == (2, 7)


def test_updates_follow_scheduled_accumulation():
    loader = Loader(scheduled(schedule=[3, 5], accum_count=[1, 4, 2], accum_steps=[0, 2, 4]))
    assert "".join(names(loader, take(loader, 14))) == "a" * (1 + 1 + 4) + "b" * (4 + 2) + "cc"


def test_the_rest_of_a_bucket_is_set_aside_and_counted_when_the_mix_changes():
    loader = Loader(config({"a": numbered("a", 100, weight=[1, 2])}, schedule=[2], batch_size=5, bucket_size=25))
    drawn = rows(loader, take(loader, 2 + 15))
    assert len(set(drawn)) == len(drawn) == 85
    assert {epoch for _, _, epoch in drawn} == {0}
    assert loader.stats()["set_aside"] == 15


def test_a_stage_can_end_after_epochs_of_one_corpus():
    data = {"a": numbered("a", 33, weight=[2, 1, 0]), "b": numbered("b", 500, weight=[1, 0, 1])}
    schedule = [{"corpus": "a", "epochs": 2}, {"corpus": "a", "epochs": 1}]
    loader, stages = (
        Loader(config(data, schedule=schedule, bucket_size=30, batch_size=7)),
        [Counter() for _ in range(3)],
    )
    for batch in loader:
        stages[loader.stage] += counts(loader, [batch])
        if loader.stage == 2:
            break
    assert stages[:2] == [{"a": 66, "b": 33}, {"a": 33}]


def test_an_update_that_has_passed_ends_its_stage_at_once():
    loader = Loader(scheduled(schedule=[{"corpus": "a", "epochs": 0.1}, 2]))
    assert "".join(names(loader, take(loader, 7))) == "aaaaacc"


def test_an_option_can_differ_by_stage():
    loader = Loader(config({"a": {"src": ["w"] * 9}}, schedule=[1], transforms=["prefix"], src_prefix=["<1>", "<2>"]))
    assert [{tokens[0] for tokens in texts(loader, [batch]).values()} for batch in take(loader, 2)] == [
        {"<1>"},
        {"<2>"},
    ]


@pytest.mark.parametrize("world_size", [1, 3, 4])
def test_epochs_give_each_example_so_many_times_and_every_rank_as_many_batches(world_size):
    data = {"a": numbered("a", 10, weight=5), "b": numbered("b", 47)}
    loaders = [Loader(config(data, epochs=2, bucket_size=16, batch_size=5), r, world_size) for r in range(world_size)]
    shares = [take(loader) for loader in loaders]
    batches = sorted((batch for share in shares for batch in share), key=lambda batch: batch.index)
    expected = [(name, n, e) for name, size in (("a", 10), ("b", 47)) for n in range(1, size + 1) for e in (0, 1)]
    assert sorted(rows(loaders[0], batches)) == expected
    assert len({len(share) for share in shares}) == 1
    real = [batch for batch in batches if not batch.filler]
    assert len(batches) - len(real) == -len(real) % world_size
    assert all(batch.line.tolist() == real[-1].line.tolist() for batch in batches[len(real) :])
    assert [batch.index for batch in batches] == [*range(len(batches))]
    assert take(loaders[0]) == []


def test_reverse_on_a_corpus_swaps_sides_and_languages():
    corpus = {"src": ["hi"], "tgt": ["hei"], "src_lang": "en", "tgt_lang": "fi"}
    loader = Loader(config({"a": corpus, "b": corpus | {"reverse": True}}, transforms=["lang_prefix_both"]))
    assert texts(loader, take(loader, 1)) == {
        ("a", 1, 0): ["<FROM_en>", "<TO_fi>", "hi"],
        ("b", 1, 0): ["<FROM_fi>", "<TO_en>", "hei"],
    }


def test_reverse_at_the_top_level_swaps_models_and_vocabularies_too(tmp_path):
    files = {
        "src_subword_model": write_lines(tmp_path / "en.bpe", ["#version: 0.2", "a b"]),
        "tgt_subword_model": write_lines(tmp_path / "fi.bpe", ["#version: 0.2", "y z</w>"]),
        "src_vocab": write_lines(tmp_path / "en.vocab", ["ab@@\t1", "c\t1"]),
        "tgt_vocab": write_lines(tmp_path / "fi.vocab", ["x@@\t1", "yz\t1"]),
    }
    data = {"a": {"src": ["abc"], "tgt": ["xyz"]}}
    loader = Loader(config(data, transforms=["bpe"], share_vocab=False, reverse=True, **files))
    batches = take(loader, 1)
    assert texts(loader, batches) == {("a", 1, 0): ["x@@", "yz"]}
    assert texts(loader, batches, "tgt") == {("a", 1, 0): ["<s>", "ab@@", "c", "</s>"]}


def test_small_corpora_get_small_buckets_and_the_log_says_when_lines_still_repeat(caplog):
    loader = Loader(config({"a": numbered("a", 10)}))
    assert [len(set(batch.line.tolist())) for batch in take(loader, 3)] == [10] * 3
    assert "drawn" not in caplog.text
    with caplog.at_level(logging.WARNING):
        take(Loader(config({"a": numbered("a", 10), "b": numbered("b", 990)})), 1)
    assert 'corpus "a": each line is drawn 50.0 times' in caplog.text
