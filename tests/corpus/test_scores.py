"""`path_sco`."""

import gzip

import numpy as np
import pytest
from streams import config, take, write_lines

from onthefly import ConfigError, DataError, Loader
from onthefly.corpus.corpus import open_corpus
from onthefly.corpus.options import CorpusFiles, ReadOptions


def opened(**keys):
    return open_corpus("news", CorpusFiles(**keys), ReadOptions())


def test_scores_stay_with_their_lines_beside_shards_fields_and_alignments(tmp_path):
    for shard, lines in enumerate([range(3), range(3, 7)]):
        write_lines(tmp_path / f"{shard}.tsv", [f"s{n}\tt{n}\t{-n}" for n in lines])
        write_lines(tmp_path / f"{shard}.links", ["0-0" for _ in lines])
        text = "\ufeff" + "\r\n".join(f"{n / 8}\t{n}" for n in lines)
        (tmp_path / f"{shard}.sco.gz").write_bytes(gzip.compress(text.encode()))
    paths = {"path_tsv": f"{tmp_path}/*.tsv", "path_align": f"{tmp_path}/*.links", "path_sco": f"{tmp_path}/*.gz"}
    corpus = opened(**paths, columns=[1, 2], fields={"other": 3}, max_lines=6)
    lines = corpus.read(rows := np.array([5, 0, 3, 3]))
    assert corpus.size == 6 and lines.tgt.strings() == [f"t{n}" for n in rows] and lines.links.lists() == [[0, 0]] * 4
    assert lines.fields["sco"].tolist() == list(rows / 8) and lines.fields["other"].tolist() == list(-rows)


@pytest.mark.parametrize("workers", [0, 1])
def test_batches_have_the_scores_of_each_corpus(tmp_path, workers):
    text = write_lines(tmp_path / "text", "abcd")
    scores = {name: write_lines(tmp_path / name, [n + int(name) for n in range(1, 5)]) for name in ("10", "20")}
    data = {name: {"path_src": text, "path_sco": path} for name, path in scores.items()}
    with Loader(config(data, epochs=1, num_workers=workers)) as loader:
        (batch,) = take(loader)
    assert batch.extra["sco"].tolist() == (batch.line + 10 * (batch.corpus + 1)).tolist()


@pytest.mark.parametrize("bad", [b"0,5", b"", b"nan", b"\xe9"])
def test_a_line_that_is_no_number_is_named_or_skipped(tmp_path, bad):
    (tmp_path / "sco").write_bytes(b"1\n" + bad + b"\n3\n")
    paths = {"path_src": write_lines(tmp_path / "text", "abc"), "path_sco": str(tmp_path / "sco")}
    with pytest.raises(DataError, match="sco, line 2: "):
        opened(**paths)
    assert opened(**paths, bad_lines="skip").read(np.arange(3)).skipped["bad line"].tolist() == [False, True, False]


def test_other_scores_make_another_corpus_and_their_number_must_fit(tmp_path):
    text = write_lines(tmp_path / "text", "ab")
    digests = {opened(path_src=text, path_sco=write_lines(tmp_path / each, each)).digest for each in ("12", "13")}
    assert len(digests) == 2
    with pytest.raises(DataError, match=r"text has 2 lines but .*sco has 3"):
        opened(path_src=text, path_sco=write_lines(tmp_path / "sco", "123"))
    with pytest.raises(ConfigError, match="path_sco and fields both give sco"):
        config({"a": {"path_tsv": text, "path_sco": text, "fields": {"sco": 3}}})
