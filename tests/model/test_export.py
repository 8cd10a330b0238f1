import json

import pytest

from onthefly import OnTheFlyError, Translator
from onthefly.model.export import export

ctranslate2 = pytest.importorskip("ctranslate2")
LENGTH = 10


def their_greedy(folder, rows, lm=False):
    """The tokens and the log-probabilities of each row's output."""
    options = {"beam_size": 1, "return_scores": True, "length_penalty": 0}
    if lm:
        generator = ctranslate2.Generator(str(folder))
        options |= {"max_length": LENGTH, "include_prompt_in_result": False}
        return [generator.generate_batch([["<s>", *row]], **options)[0].sequences[0] for row in rows]
    options |= {"max_decoding_length": LENGTH, "min_decoding_length": 0}
    return [result.hypotheses[0] for result in ctranslate2.Translator(str(folder)).translate_batch(rows, **options)]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"position_encoding_type": "SinusoidalConcat", "add_qkvbias": True, "add_ffnbias": True, "norm_eps": 0.1},
        {"position_encoding": False, "pos_ffn_activation_fn": "gelu"},
        {"share_embeddings": True, "share_decoder_embeddings": True},
        {"max_relative_positions": -1, "layer_norm": "rms", "pos_ffn_activation_fn": "silu"},
        {"max_relative_positions": 3, "pos_ffn_activation_fn": "gated-gelu"},
        {"pos_ffn_activation_fn": "gated-gelu-tanh"},
        {"pos_ffn_activation_fn": "ungated-silu"},
        {"model_task": "lm"},
        {"model_task": "lm", "max_relative_positions": -1},
        {"model_task": "lm", "max_relative_positions": -2, "heads": 4},
        {"model_task": "lm", "max_relative_positions": 3},
    ],
    ids=str,
)
def test_greedy_output_equals_ours(make_checkpoint, lines, tmp_path, settings):
    path = make_checkpoint(layers=2, ending=-1, **settings)
    export(path, str(tmp_path / "out"))
    ours = Translator(path).translate(lines, beam_size=1, max_length=LENGTH)
    theirs = their_greedy(tmp_path / "out", [line.split() for line in lines], lm="model_task" in settings)
    assert [" ".join(tokens) for tokens in theirs] == ours
    assert len(set(ours)) > 2


def test_without_a_start_token_the_decoder_starts_from_the_prefix(make_checkpoint, lines, tmp_path):
    path = make_checkpoint(layers=2, ending=-1, decoder_start_token="", transforms=["prefix"], tgt_prefix="</s>")
    export(path, str(tmp_path / "out"))
    keys = {"target_prefix": [["</s>"]] * len(lines), "beam_size": 1, "max_decoding_length": LENGTH}
    theirs = ctranslate2.Translator(str(tmp_path / "out")).translate_batch([line.split() for line in lines], **keys)
    ours = Translator(path).translate(lines, beam_size=1, max_length=LENGTH)
    assert [" ".join(result.hypotheses[0]) for result in theirs] == ours


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"max_relative_positions": -2}, "ALiBi"),
        ({"max_relative_positions": -2, "model_task": "lm", "heads": 3, "hidden_size": 12}, "heads: 3"),
        ({"max_relative_positions": -1, "position_encoding": True}, "position_encoding"),
        ({"layers": -1, "enc_layers": 0}, "enc_layers"),
    ],
)
def test_what_ctranslate2_lacks_is_refused_by_name(make_checkpoint, tmp_path, settings, name):
    with pytest.raises(OnTheFlyError, match=f"cannot express.*{name}"):
        export(make_checkpoint(**settings), str(tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_the_folder_alone_translates_raw_text(make_checkpoint, tmp_path):
    from subword_nmt.apply_bpe import BPE

    merges = b"#version: 0.2\na b\nab c</w>\n"
    pieces = ["a", "b", "c", "abc", "a@@", "b@@", "c@@", "ab@@"]
    settings = {"transforms": ["bpe"], "src_subword_model": "gone/codes"}
    path = make_checkpoint(words=pieces, files={"gone/codes": merges}, ending=-1, **settings)
    export(path, str(tmp_path / "out"))

    manifest = json.loads((tmp_path / "out/onthefly.json").read_text())
    with (tmp_path / "out" / manifest["files"][manifest["options"]["src_subword_model"]]).open() as codes:
        bpe = BPE(codes)
    lines = ["abc cab", "abab c", "bca", "a abc abca"]
    theirs = their_greedy(tmp_path / "out", [bpe.segment(line).split() for line in lines])
    joined = [(" ".join(tokens) + " ").replace("@@ ", "").strip() for tokens in theirs]
    assert joined == Translator(path).translate(lines, beam_size=1, max_length=LENGTH)


def test_stored_file_names_stay_inside_the_folder(make_checkpoint, tmp_path):
    files = {"../outside": b"1", "a/model.bin": b"2", "b/model.bin": b"3", "..": b"4"}
    export(make_checkpoint(files=files), str(tmp_path / "out"))
    names = json.loads((tmp_path / "out/onthefly.json").read_text())["files"]
    assert {stored: (tmp_path / "out" / name).read_bytes() for stored, name in names.items()} == files
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.pt", "out"]
    assert ctranslate2.contains_model(str(tmp_path / "out"))


def test_overwriting_needs_the_flag_and_spares_other_files(make_checkpoint, tmp_path):
    path, folder = make_checkpoint(), tmp_path / "out"
    export(path, str(folder))
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(OnTheFlyError, match="-overwrite"):
        export(path, str(folder))
    export(path, str(folder), "int8", overwrite=True)
    assert ctranslate2.Translator(str(folder)).compute_type.startswith("int8")
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(("pieces", "warned"), [(["ab@@", "abc"], False), (["ab@@"], True)])
def test_pieces_that_the_vocabulary_lacks_are_a_warning(make_checkpoint, tmp_path, caplog, pieces, warned):
    keys = {"transforms": ["gone.py:mine", "bpe"], "src_subword_model": "codes"}
    files = {"codes": b"#version: 0.2\na b\nab c</w>\nx y\n"}
    export(make_checkpoint(words=["a@@", "b@@", "c", *pieces], files=files, **keys), str(tmp_path / "out"))
    assert len(caplog.records) == warned
    assert ("such as 'abc'" in caplog.text) == warned


def test_translation_and_export_begin_with_the_start_token_of_training(make_checkpoint, lines, tmp_path):
    usual, path = make_checkpoint("usual.pt", ending=-1), make_checkpoint(ending=-1, decoder_start_token="</s>")
    ours = Translator(path, beam_size=1, max_length=LENGTH).translate(lines)
    assert ours != Translator(usual, beam_size=1, max_length=LENGTH).translate(lines)
    export(path, str(tmp_path / "out"))
    assert ours == [" ".join(row) for row in their_greedy(tmp_path / "out", [line.split() for line in lines])]


@pytest.mark.parametrize("start", ["</s>", ""])
def test_the_manifest_names_a_language_models_start(make_checkpoint, tmp_path, start):
    export(make_checkpoint(model_task="lm", decoder_start_token=start), str(tmp_path / "out"))
    assert json.loads((tmp_path / "out/onthefly.json").read_text())["start_token"] == (start or None)
