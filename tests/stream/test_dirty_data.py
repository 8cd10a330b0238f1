"""`dedup` and `decontaminate`, as a stream shows them."""

import csv
import gzip
import json
import logging
import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from streams import config, numbered, rows, signatures, take, texts, write_lines

import onthefly
from onthefly import ConfigError, DataError, Loader
from onthefly.buckets.recipe import open_recipe
from onthefly.cli.main import main
from onthefly.config.yaml_file import write_config
from onthefly.corpus.cache.folder import Cache, describe
from onthefly.corpus.screening import blocks, copies, drops, held_out
from onthefly.report.inspect.findings import examine
from onthefly.urls import with_hidden_urls

PAIRS = [("a b", "x"), ("a b", "y"), ("c", "x"), (" a  b ", "x"), ("A b", "x"), ("a", "b x"), ("Held out!", "z")]
VALID = {"src": ["held  out"], "tgt": ["nothing else"]}
BOTH = {"dedup": "pair", "decontaminate": True}


def inline(pairs, **keys):
    return {"src": [src for src, _ in pairs], "tgt": [tgt for _, tgt in pairs], **keys}


def outcome(data, name="a", **keys):
    """The lines that an epoch keeps, and the counts of the others."""
    with Loader(config(data, epochs=1, **keys)) as loader:
        kept = sorted(line for corpus, line, _ in rows(loader, take(loader)) if corpus == name)
        return kept, loader.stats()["corpora"][name].get("dropped", {})


def firsts(keys):
    return sorted({key: line for line, key in reversed([*enumerate(keys, 1)])}.values())


def random_pairs(count, kinds, seed=0):
    draw = random.Random(seed)
    return [(f"s{draw.randrange(kinds)}", f"t{draw.randrange(kinds)}") for _ in range(count)]


def shards(folder, pairs, size):
    folder.mkdir()
    for first in range(0, len(pairs), size):
        text = "".join(f"{src}\t{tgt}\n" for src, tgt in pairs[first : first + size])
        (folder / f"{first}.gz").write_bytes(gzip.compress(text.encode()))
    return str(folder)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("dedup", "kept"), [("pair", [1, 2, 3, 5, 6, 7]), ("src", [1, 3, 5, 6, 7]), ("tgt", [1, 2, 6, 7])]
)
def test_the_first_of_each_set_of_copies_stays(dedup, kept, reverse):
    assert outcome({"a": inline(PAIRS, dedup=dedup, reverse=reverse)}) == (kept, {"dedup": len(PAIRS) - len(kept)})


@pytest.mark.parametrize(("dedup", "part"), [("pair", slice(2)), ("src", slice(1)), ("tgt", slice(1, 2))])
def test_copies_are_found_across_shards_and_sorted_runs(tmp_path, monkeypatch, dedup, part):
    monkeypatch.setattr(copies, "RUN_LINES", 100)
    monkeypatch.setattr(blocks, "MOST_LINES", 64)
    pairs = random_pairs(1003, 40) + [("again", "again")] * 500 + random_pairs(300, 400)
    corpus = {"path_tsv": shards(tmp_path / "shards", pairs, 170), "dedup": dedup}
    assert outcome({"a": corpus})[0] == firsts(pair[part] for pair in pairs)
    assert outcome({"a": corpus | {"max_lines": 400}})[0] == firsts(pair[part] for pair in pairs[:400])


def test_hashes_that_share_only_a_half_are_no_copies(monkeypatch):
    whole = copies.xxhash.xxh3_128_digest
    monkeypatch.setattr(copies.xxhash, "xxh3_128_digest", lambda text: bytes(8) + whole(text)[8:])
    pairs = random_pairs(200, 9, seed=5)
    assert outcome({"a": inline(pairs, dedup="pair")})[0] == firsts(pairs)


def test_unusable_lines_are_no_copies_and_stand_for_none(tmp_path):
    (tmp_path / "tsv").write_bytes(b"a\t \n\t\n\xff\tx\na\tx\n\t\n\xff\tx\na\ty\n")
    corpus = {"path_tsv": str(tmp_path / "tsv"), "dedup": "src", "bad_lines": "skip"}
    assert outcome({"a": corpus}) == ([4], {"empty": 3, "bad line": 2, "dedup": 1})
    assert outcome({"a": corpus}, model_task="lm") == ([1], {"empty": 2, "bad line": 2, "dedup": 2})


@pytest.mark.parametrize("dedup", ["pair", "src", "tgt"])
def test_a_monolingual_corpus_has_one_side_to_compare(dedup):
    corpus = {"src": ["a", "b", "a", "NOTHING else"], "dedup": dedup, "decontaminate": True}
    assert outcome({"a": corpus, "valid": VALID}) == ([1, 2], {"dedup": 1, "decontaminate": 1})


def test_white_space_tells_lines_apart_only_where_it_is_kept():
    corpus = {"src": ["a b", "a  b", "a\nb", "a\nb", " a b", "held\nout"], **BOTH}
    data = {"a": corpus, "valid": {"src": VALID["src"]}}
    assert outcome(data, transforms=[{"characters": {"whitespace": "collapse"}}])[0] == [1]
    assert outcome(data, transforms=[{"characters": {"whitespace": "keep"}}])[0] == [1, 2, 3, 5]


@pytest.mark.parametrize("key", ["path_csv", "path_jsonl", "path_xml", "path_sgm"])
def test_any_format_can_be_screened_and_can_be_a_test_set(tmp_path, key):
    def saved(name, pairs):
        path = tmp_path / name
        if key == "path_csv":
            with path.open("w", newline="") as file:
                csv.writer(file).writerows(pairs)
            return {key: str(path)}
        if key == "path_jsonl":
            lines = [json.dumps({"s": src, "t": tgt}) for src, tgt in pairs]
            return {key: write_lines(path, lines), "src_field": "s", "tgt_field": "t"}
        if key == "path_xml":
            unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>'
            lines = ["<tmx><body>", *(unit.format(*pair) for pair in pairs), "</body></tmx>"]
            return {key: write_lines(path, lines), "src_lang": "en"}
        src, tgt = ([f'<seg id="1">{text}</seg>' for text in side] for side in zip(*pairs, strict=True))
        return {key: write_lines(path, src), "path_sgm_tgt": write_lines(tmp_path / f"{name}.tgt", tgt)}

    data, tests = {"a": saved("train", PAIRS) | BOTH}, [saved("test", [("other", "held out")])]
    assert outcome(data, path_test=tests) == ([1, 2, 3, 5, 6], {"dedup": 1, "decontaminate": 1})


def test_either_side_is_looked_for_on_both_sides_of_all_sets(tmp_path):
    pairs = [("one", "-"), ("-", "ONE"), ("two", "-"), ("-", "three"), ("four", "-"), ("one two", "-"), ("five", "-")]
    data = {
        "a": inline([*pairs, pairs[0]], **BOTH),
        "b": inline(pairs),
        "valid": {"src": ["one", "", "five"], "tgt": ["two", "", "five"], "max_lines": 2},
        "other": {"src": ["three"], "split": "valid"},
    }
    (tmp_path / "test.1").write_bytes("\ufeffFour.\r\n".encode("utf-16-le"))
    tests = str(tmp_path / "test.*")
    assert outcome(data, path_test=tests) == ([6, 7], {"decontaminate": 6})
    assert outcome(data, "b", path_test=tests) == ([1, 2, 3, 4, 5, 6, 7], {})


def test_conversations_are_compared_by_their_first_exchange(tmp_path):
    def chats(name, *talks):
        roles = "system", "user", "assistant"
        messages = [[{"role": r, "content": c} for r, c in zip(roles, ("Be kind", *t), strict=True)] for t in talks]
        path = write_lines(tmp_path / name, [json.dumps({"m": each}) for each in messages])
        return {"path_jsonl": path, "messages_field": "m"}

    train = chats("train", ("Why?", "So."), ("Who?", "I."), ("Where?", "Here."), ("Who?", "I."))
    settings = config(
        {"a": train | BOTH},
        path_test=[chats("test", ("why", "Because.")), write_lines(tmp_path / "plain", ["here"])],
        model_task="lm",
        transforms=[{"chat": {"chat_template": "{{ messages }}"}}],
    )
    found = drops.DropTable(open_recipe(settings).drops, ["a"]).look_up("a", np.arange(4))
    assert {why: chosen.nonzero()[0].tolist() for why, chosen in found.items()} == {
        "decontaminate": [0, 2],
        "dedup": [3],
    }


def test_alignments_and_fields_stay_with_their_lines(tmp_path):
    path = write_lines(tmp_path / "tsv", ["a b\tx\t0-0\t1", "a b\tx\t1-0\t2", "c d\ty z\t1-1\t3"])
    corpus = {"path_tsv": path, "align_column": 3, "fields": {"score": 4}, "dedup": "pair"}
    [batch] = take(Loader(config({"a": corpus}, epochs=1)))
    assert sorted(zip(batch.line.tolist(), batch.extra["score"].tolist(), strict=True)) == [(1, 1), (3, 3)]
    assert len(batch.align) == 2


def test_a_dropped_line_is_joined_to_none_and_ends_its_run():
    lines = ["a", "b", "held out", "c", "a", "d", "e", "", "f", "", "g"]

    def examples(**keys):
        data = {"a": {"src": lines, **keys}, "valid": VALID}
        loader = Loader(config(data, epochs=1, transforms=[{"docify": {"max_context": 9}}]))
        found = sorted("".join(row).replace("｟newline｠", "") for row in texts(loader, take(loader)).values())
        return found, loader.stats()["corpora"]["a"].get("dropped", {})

    assert examples() == (["abheldoutcade", "f", "g"], {})
    assert examples(**BOTH) == (["ab", "c", "de", "f", "g"], {"dedup": 1, "decontaminate": 1})


@pytest.mark.parametrize("least_mapped", [0, 4096])
def test_many_small_corpora_each_lose_their_own_lines(monkeypatch, least_mapped):
    monkeypatch.setattr(drops, "_LEAST_MAPPED", least_mapped)
    pairs = {f"c{number:02}": random_pairs(20 + number, 6, number) for number in range(12)}
    keys = [{}, {"dedup": "pair"}, {"decontaminate": True}, BOTH] * 3
    data = {name: inline(pairs[name], **own) for name, own in zip(pairs, keys, strict=True)}
    loader = Loader(config(data | {"valid": {"src": ["S1"]}}, epochs=1))
    found, stats = rows(loader, take(loader)), loader.stats()["corpora"]
    for name, own in zip(pairs, keys, strict=True):
        leaks = {line for line, (src, _) in enumerate(pairs[name], 1) if src == "s1" and "decontaminate" in own}
        kept = set(firsts(pairs[name]) if "dedup" in own else range(1, len(pairs[name]) + 1)) - leaks
        assert sorted(line for corpus, line, _ in found if corpus == name) == sorted(kept)
        counts = {"decontaminate": len(leaks), "dedup": len(pairs[name]) - len(kept) - len(leaks)}
        assert stats[name].get("dropped", {}) == {why: count for why, count in counts.items() if count}


def test_every_epoch_producer_and_rank_drops_the_same_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(drops, "_LEAST_MAPPED", 0)
    pairs = random_pairs(300, 12)
    data = {"a": inline(pairs, **BOTH), "valid": {"src": ["t3"]}}
    settings = config(data, epochs=2, batch_size=7, bucket_size=90)
    loader = Loader(settings)
    found, expected = rows(loader, take(loader)), [line for line in firsts(pairs) if pairs[line - 1][1] != "t3"]
    assert [sorted(line for _, line, epoch in found if epoch == number) for number in (0, 1)] == [expected] * 2
    with Loader(onthefly.load_config(settings, num_workers=1), rank=1, world_size=2) as other:
        assert signatures(other, 10) == signatures(Loader(settings), 20)[1::2]


def test_the_work_is_done_once_and_each_set_is_read_once(tmp_path, monkeypatch):
    read = []
    for module in (copies, held_out):
        monkeypatch.setattr(
            module, "blocks_of", lambda corpus, *rest: read.append(corpus.name) or blocks.blocks_of(corpus, *rest)
        )
    data = {f"t{n}": numbered(f"t{n}", 3, **BOTH) for n in range(5)}
    data |= {f"v{n}": {"src": [f"v {n}"], "split": "valid"} for n in range(5)}
    settings = config(data, cache_dir=str(tmp_path))
    with ThreadPoolExecutor(3) as jobs:
        list(jobs.map(open_recipe, [settings] * 3))
    assert sorted(name for name in read if name[0] == "t") == sorted([*data][:5] * 2)
    assert max(map(read.count, [*data][5:])) <= 3
    read.clear()
    open_recipe(settings)
    assert not read
    open_recipe(config(data, cache_dir=str(tmp_path / "other")))
    assert [read.count(name) for name in data] == [2] * 5 + [1] * 5


@pytest.mark.parametrize("change", ["nothing", "moved", "test file", "validation", "key", "added", "removed"])
def test_a_resume_says_when_the_drops_have_changed(tmp_path, caplog, change):
    def loader(keys=BOTH, test=("s1",), name="test", valid="s2"):
        data = {"a": inline(random_pairs(200, 12), **keys), "valid": {"src": [valid]}}
        return Loader(config(data, path_test=write_lines(tmp_path / name, test), src_vocab=vocabulary, batch_size=5))

    vocabulary = write_lines(tmp_path / "vocab", [f"{side}{n}" for side in "st" for n in range(12)])
    first = loader({} if change == "added" else BOTH)
    take(first, 3)
    state, expected = first.state_dict(), signatures(first, 3)
    changes = {
        "moved": {"name": "elsewhere"},
        "test file": {"test": ["s1", "s3"]},
        "validation": {"valid": "s4"},
        "key": {"keys": BOTH | {"dedup": "src"}},
        "removed": {"keys": {}},
    }
    second = loader(**changes.get(change, {}))
    second.load_state_dict(state)
    same = change in ("nothing", "moved")
    assert (signatures(second, 3) == expected) == same
    assert ("dedup and decontaminate look for changed" in caplog.text) != same
    assert "afresh" not in caplog.text


def test_windows_of_shards_are_screened_within_the_limit_of_the_cache(tmp_path, monkeypatch):
    pairs = [(src + "x" * 300, tgt) for src, tgt in random_pairs(1200, 30)]
    corpus = {"path_tsv": shards(tmp_path / "shards", pairs, 100), "shuffle_shards": 2, **BOTH}
    data, keys = {"a": corpus, "valid": {"src": ["t3"]}}, {"cache_dir": str(tmp_path / "cache"), "bucket_size": 100}
    limit = 1000
    for message in ("lower shuffle_shards", 'while dedup sorts corpus "a"'):
        with pytest.raises(ConfigError, match=message) as error:
            open_recipe(config(data, max_cache_bytes=limit, **keys))
        limit = int(re.search(r"([\d,]+) \(", str(error.value))[1].replace(",", ""))
    assert limit < 1200 * 300 / 2
    expected = [line for line in firsts(pairs) if pairs[line - 1][1] != "t3"]
    assert outcome(data, max_cache_bytes=limit, **keys)[0] == expected
    assert sum(path.stat().st_size for path in Cache(keys["cache_dir"]).files()) <= limit
    for module in (copies, held_out):
        monkeypatch.delattr(module, "blocks_of")  # the results have outlasted the text
    open_recipe(config(data, max_cache_bytes=limit, **keys))


@pytest.fixture
def project(tmp_path):
    data = {"a": inline(PAIRS, **BOTH), "valid": {"src": ["Held out!"], "tgt": ["nothing"]}}
    settings = config(data, cache_dir=str(tmp_path / "cache"), src_vocab=str(tmp_path / "vocab"))
    write_config(str(tmp_path / "data.yaml"), settings.to_dict())
    return settings, ["-config", str(tmp_path / "data.yaml")]


def test_cache_build_counts_the_drops_and_repairs_them(project, capsys, caplog):
    settings, flags = project
    caplog.set_level(logging.INFO)
    open_recipe(settings)
    assert 'dedup drops 1 of 7 lines: 1 in corpus "a".' in caplog.text
    [path] = [path for path in Cache(settings.cache_dir).files() if "the copies" in describe(path)]
    path.write_bytes(b"\xff" + path.read_bytes()[1:])
    main(["cache", "build", *flags])
    assert "a: 7 lines, 1 dropped by dedup, 1 dropped by decontaminate" in capsys.readouterr().out
    assert path.read_bytes()[0] == 1 << 3


def test_the_vocabulary_counts_only_what_stays(project, tmp_path):
    main(["build_vocab", *project[1]])
    counts = dict(line.split("\t") for line in (tmp_path / "vocab").read_text().splitlines())
    assert counts == {"a": "3", "A": "1", "b": "4", "c": "1", "x": "4", "y": "1"}


def test_the_debug_view_and_the_report_give_the_reasons(project, capsys):
    settings, flags = project
    main(["debug_transforms", *flags, "-corpus", "a", "-line", "4", "7"])
    assert re.search(r"(?s)src +a b\n.*earlier one \(dedup\).*Held out!.*\(decontaminate\)", capsys.readouterr().out)
    findings = examine(settings)
    assert findings.surveys["a"].dropped == {"dedup": 1, "decontaminate": 1}
    assert [overlap.found for overlap in findings.overlaps] == [0]


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        ({"a": inline(PAIRS, decontaminate=True)}, {}, "Add a validation set or path_test"),
        ({"a": inline(PAIRS), "valid": VALID | {"decontaminate": True}}, {}, "would lose every line"),
        ({"a": inline(PAIRS, dedup=True)}, {}, "'pair', 'src' or 'tgt'"),
        ({"a": inline(PAIRS)}, {"dedup": "pair"}, "belongs on a corpus"),
        ({"a": inline(PAIRS, **BOTH)}, {"path_test": {"path_src": "a", "path_tg": "b"}}, "Did you mean path_tgt"),
        ({"a": inline(PAIRS, **BOTH)}, {"path_test": [{"path_tgt": "b"}]}, "^path_test: a corpus needs exactly one"),
    ],
)
def test_mistakes_in_the_keys_are_named(data, keys, message):
    with pytest.raises(ConfigError, match=message):
        config(data, **keys)


def test_test_files_that_are_missing_or_unused_are_named(tmp_path, caplog):
    with pytest.raises(DataError, match=r"path_test, entry 1.*lost\.txt"):
        Loader(config({"a": inline(PAIRS, **BOTH)}, path_test=tmp_path / "lost.txt"))
    settings = config({"a": inline(PAIRS)}, path_test="https://example.invalid/test?key=secret")
    assert "path_test has no effect" in caplog.text
    assert "secret" not in repr(with_hidden_urls(settings.to_dict()))
