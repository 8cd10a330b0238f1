"""Config files as people write them."""

import random
import re
import textwrap

import pytest
from streams import TOY

import onthefly
from onthefly import ConfigError, load_config
from onthefly.config.chains import steps_of
from onthefly.config.foreign.opennmt_translate import adapted

DATA = "data:\n  a: {path_src: a.en, path_tgt: a.de}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_load(text, encoding="utf-8", **overrides):
        (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
        return load_config("c.yaml", **overrides)

    return write_and_load


def test_types_are_loose_nulls_select_defaults_and_the_last_repeat_counts(load):
    text = "share_vocab: 'yes'\nlearning_rate: 2e-05\ngpu_ranks: 0\ndropout: 0.3\nseed: null\nheads: 2\nheads: '4'\n"
    config = load(DATA + text + "batch_size: 4_096\n")
    assert (config.share_vocab, config.learning_rate, config.gpu_ranks, config.dropout) == (True, 2e-05, [0], [0.3])
    assert (config.seed, config.heads, config.batch_size) == (1, 4, 4096)


def test_norwegian_and_dates_stay_text(load):
    config = load("data:\n  2024-01-01: {path_src: 007, src_lang: no, tgt_lang: on}\ntransforms: [lang_prefix_both]\n")
    assert config.data["2024-01-01"].path_src == ["007"]
    assert steps_of(config, "2024-01-01", 0)[0].values == {"src_lang": "no", "tgt_lang": "on"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_config(load, encoding):
    text = DATA + "transforms: [prefix]\nsrc_prefix: <ä>\n"
    assert load(text.replace("\n", "\r\n"), encoding) == load(text)


def test_anchors_and_merge_keys_work(load):
    config = load("data:\n  a: &base {path_src: a, weight: 2}\n  b: {weight: 3, <<: *base}\n")
    assert (config.data["b"].path_src, config.data["b"].weight) == (["a"], [3])


def test_keywords_override_the_file_and_a_config_survives_a_round_trip(load):
    config = load((TOY / "data.yaml").read_text(), batch_size=7, src_subword_alpha=0.5)
    assert (config.batch_size, steps_of(config, "parallel", 0)[0].values["src_subword_alpha"]) == (7, 0.5)
    assert load_config(config.to_dict()) == config


def test_an_option_is_looked_up_inline_then_on_the_corpus_then_at_the_top():
    data = {
        "inline": {"src": ["x"], "src_prefix": "corpus", "transforms": [{"prefix": {"src_prefix": "inline"}}]},
        "corpus": {"src": ["x"], "src_prefix": "corpus"},
        "top": {"src": ["x"]},
    }
    config = load_config({"data": data, "transforms": ["prefix"], "src_prefix": "top"})
    assert [steps_of(config, name, 0)[0].values["src_prefix"] for name in data] == [*data]


def test_all_problems_come_together_each_with_its_line(load):
    text = DATA + "batch_size: many\nbach_type: tokens\ntransforms: [bep, tokendrop]\ntokendrop_temperature: hot\n"
    with pytest.raises(ConfigError) as error:
        load(text + "encoder_type: brnn\nlora_layers: [x]\n")
    for part in (
        "6 problems",
        "c.yaml, line 3: batch_size",
        "line 4: bach_type: unknown key. Did you mean batch_type?",
        'line 5: transforms: there is no transform "bep". Did you mean bpe?',
        "line 6: tokendrop_temperature",
        'line 7: encoder_type: onthefly does not have "brnn"',
        "line 8: lora_layers: ['x'] asks for LoRA",
    ):
        assert part in str(error.value)


def test_a_bad_corpus_does_not_hide_other_problems(load):
    with pytest.raises(ConfigError, match=r"(?s)line 2: data.a.weight.*line 3: sede: unknown key. Did you mean seed"):
        load("data:\n  a: {path_src: a, weight: -1}\nsede: 2\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a config"),
        ("seed: 1\n", "data: this key is required"),
        ("data:\n\ta: b\n", "line 2: not valid YAML"),
        ("data:\n  valid: {path_src: a}\n", "no training corpus"),
        ("data:\n  a: {path_src: a, wieght: 2}\n", "line 2: data.a.wieght: unknown key. Did you mean weight"),
        ("data:\n  a: {path_src: a, batch_size: 2}\n", "belongs at the top level"),
        ("data:\n  a: {path_src: a, weight: 0}\n", "every corpus has weight 0 in stage 0"),
        ("data:\n  a: {path_src: a, weight: [1, 2]}\n", "2 weights, but schedule makes 1"),
        (DATA + "schedule: [5, 5]\n", "line 3: schedule: it must ascend"),
        (DATA + "schedule: [{corpus: b, epochs: 1}]\n", "stage 0 would never end"),
        (DATA + "accum_count: [1, 2]\n", "line 3: accum_steps must"),
        (DATA + "batch_type: tokens\npack: 512\n", "line 4: pack: a row of 512 tokens does not fit"),
        (DATA + "transforms: [{filter_field: {field: score, min: 1}}]\n", 'corpus "a": filter_field needs the field'),
        (DATA + "transforms: [{tokendrop: {temperature: 2}}]\n", "no such option. Did you mean tokendrop_temperature"),
        (DATA + "transforms: [prefix]\nsrc_prefix: [BT]\n", "line 4: src_prefix.*put quotes"),
        (DATA + "transforms: [bpe, sentencepiece]\nsrc_subword_model: m\n", 'line 3: transforms: corpus "a"'),
        ("data:\n  a: {path_scr: a}\n", "path_scr: unknown key. Did you mean path_src"),
        (DATA + "accum_count: [1, 2]\nsede: 1\n", "sede: unknown key"),
        (DATA + "transforms: [reverse, docify]\n", "must come first"),
        (DATA + "transforms: [fuzzymatch]\n", "does not have OpenNMT-py's fuzzymatch"),
        (DATA + "x: !!python/object/apply:os.getcwd []\n", "not supported"),
        ("data: demo/prefix\n", "OpenNMT-py 1.x"),
        ("meta: {}\ntasks: {}\ninputs: {}\n", "dynamicdata prototype"),
        (DATA + "transforms: [terminology]\ntermbase_path: t\n", "line 4: termbase_path: .* OpenNMT-py's terminology"),
        (DATA + "transforms: [terminology]\n", 'corpus "a": terminology needs alignments'),
        (DATA + "until: {corpus: b, epochs: 1}\n", "line 3: until: stage 0 would never end"),
        ("a: " + "[" * 5000 + "]" * 5000, "nest more than"),
        ("a: &a [*a]\n", "nests more than"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "aliases expanded"),
        ("#" * (5 << 20), "larger than 4 MB"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)


def test_keys_that_contradict_each_other_are_all_reported_with_their_lines(load):
    with pytest.raises(ConfigError) as caught:
        load(DATA + "heads: 7\naccum_count: [1, 2]\ndropout: [0.1, 0.2]\nupdate_vocab: true\nseed: x\nsede: 1\n")
    heading, *problems = str(caught.value).splitlines()
    assert heading == "the config has 6 problems:"
    assert sorted(problem.split(":")[0].strip() for problem in problems) == [f"c.yaml, line {n}" for n in range(3, 9)]


def lines_with_problems(load, text):
    with pytest.raises(ConfigError) as caught:
        load(text)
    return sorted(map(int, re.findall(r"c\.yaml, line (\d+)", str(caught.value))))


@pytest.mark.parametrize("schedule", ["[5, 5]", "[5 9]", "5, 9", "[5, -9]", "[5, {corpus: a}]", "[5, [9]]"])
def test_a_bad_schedule_hides_no_problem_and_causes_none(load, schedule):
    text = "data:\n  a: {path_src: a, weight: [0, 1, 2]}\n  b: {path_src: b, weight: [1, 0, 0]}\n"
    text += f"tokendrop_temperature: [1, 2, 3]\nschedule: {schedule}\n"
    assert lines_with_problems(load, text + "transforms: [tokendrop]\n") == [5]
    more = "transforms:\n- tokendrop\n- bep\n- drop\ndrop_temperature: hot\nsede: 1\n"
    assert lines_with_problems(load, text + more) == [5, 8, 10, 11]


@pytest.mark.parametrize("entry", ["{my.py:tag: 2}", "[my.py:tag]", "{my.py:tag: [level]}"])
@pytest.mark.parametrize("indent", ["", "    "], ids=["top", "corpus"])
def test_a_bad_entry_of_transforms_hides_no_problem_and_causes_none(load, tmp_path, entry, indent):
    (tmp_path / "my.py").write_text("def tag(example, rng, level=1):\n    return example\n")
    head = "data:\n  a:\n    path_src: a\n"
    own = f"level: 2\ntransforms:\n- {entry}\n"
    assert lines_with_problems(load, head + textwrap.indent(own, indent)) == [6]
    assert lines_with_problems(load, head + textwrap.indent(own + "- bep\nsede: 1\n", indent)) == [6, 7, 8]


def test_a_bad_corpus_keeps_its_own_transforms_and_its_fields(load, caplog):
    text = "data:\n  a: {path_src: a, transforms: {prefix: x}, src_prefix: y}\n"
    text += "  b: {path_tsv: b, fields: {score: 3}, weight: -1}\n"
    assert lines_with_problems(load, text + "transforms: [{filter_field: {field: score, min: 1}}]\n") == [2, 3]
    assert not caplog.messages


def test_a_function_without_a_name_is_one_problem_among_others():
    with pytest.raises(ConfigError, match=r"(?s)2 problems.*cannot be found by name.*sede: unknown key"):
        load_config({"data": {"a": {"src": ["x"]}}, "transforms": [lambda example, rng: example], "sede": 1})


def test_keys_of_translation_in_a_training_config_are_noted(load, caplog):
    assert load(DATA + "beam_size: 5\nreplace_unk: true\n").model_fields_set == {"data"}
    assert "beam_size, replace_unk (they belong to translation)" in caplog.text


def test_an_option_of_ones_own_transform_may_be_called_like_a_key_of_opennmt(load, tmp_path, caplog):
    (tmp_path / "my.py").write_text("def tag(example, rng, ratio=0.1, max_tags=1):\n    return example\n")
    config = load(DATA + "transforms: [my.py:tag]\nratio: 0.5\n", max_tags="3")  # as a flag gives it
    assert steps_of(config, "a", 0)[0].values == {"ratio": 0.5, "max_tags": 3}
    assert not caplog.messages
    assert "ratio" not in adapted(config.to_dict(), ["trust"])


def test_unknown_keys_can_be_allowed(load, caplog):
    config = load("data:\n  a: {path_src: a, mine: 1}\nours: 2\n", allow_unknown_keys=True)
    assert config.to_dict() == {"data": {"a": {"path_src": ["a"]}}}
    assert "Ignoring unknown keys: ours, data.a.mine" in caplog.text


def test_an_option_without_its_transform_is_a_warning_that_names_both(load, caplog):
    load(DATA + "src_seq_length: 50\n")
    assert "filtertoolong: src_seq_length" in caplog.text


def test_opennmts_keys_are_renamed_or_noted_once(load, caplog):
    old = "rnn_size: 128\nword_vec_size: 128\nsubword_nbest: 1\npool_factor: 8\nmultiquery: 'false'\nlora_rank: 2\n"
    config = load(DATA + old + "single_pass: true\n")
    assert (config.width, config.epochs, config.train_steps) == (128, 1, 0)
    (note,) = caplog.messages
    assert all(key in note for key in ("subword_nbest", "pool_factor", "multiquery", "lora_rank"))


@pytest.mark.parametrize("name", ["multi30k-bpe", "multi30k-noise", "multi30k-train", "multi30k-unigram", "ntrex-bpe"])
def test_opennmt_configs_load_unchanged(shared, name):
    assert load_config(shared / "configs" / f"{name}.yaml").batch_type == "tokens"


def test_variables_come_from_the_caller_then_the_file_then_the_environment(load, monkeypatch):
    monkeypatch.setenv("ROOT", "/data")
    text = "variables: {src: en, tgt: de, pair: '${src}-${tgt}'}\ndata:\n  ${pair}: {path_src: ${ROOT}/t.${tgt}}\n"
    config = load(text + "seed: ${seed}  # ${unused}\n", variables={"tgt": "a: #b", "seed": 3})
    assert (config.data["en-a: #b"].path_src, config.seed) == (["/data/t.a: #b"], 3)
    with pytest.raises(ConfigError, match=r"line 4: \$\{seed\} has no value.*-set seed="):
        load(text + "seed: ${seed}\n")


def test_extends_merges_by_key_null_removes_a_corpus_and_save_model_is_not_inherited(load, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/root.yaml").write_text("seed: 5\nsave_model: base\nheads: x\n")
    (tmp_path / "sub/base.yaml").write_text("extends: root.yaml\ndata:\n  a: {path_src: a}\n  b: {path_src: b}\n")
    text = "extends: sub/base.yaml\ndata:\n  a: {weight: 3}\n  b: null\n"
    config = load(text + "heads: 2\n")
    assert config.to_dict() == {"seed": 5, "heads": 2, "data": {"a": {"path_src": ["a"], "weight": [3.0]}}}
    with pytest.raises(ConfigError, match=r"root.yaml, line 3: heads"):
        load(text)
    with pytest.raises(ConfigError, match="circle"):
        load("extends: c.yaml\n")


def test_any_mangled_config_gives_a_config_or_an_error(load):
    rng, outcomes = random.Random(1), set()
    lines = [line.partition("#")[0] for line in (TOY / "data.yaml").read_text().splitlines() if line.strip("# ")]
    lines = [line for line in lines if line.strip()] + ["schedule: [3]", "variables: {a: 1}", "extends: []"]
    junk = [
        *"[]{}:,-&*!|>'\"%@?~\0\t",
        "${a}",
        "${b}",
        "<<: ",
        "null",
        "1e999",
        "-1",
        "[[1]]",
        "{a: b}",
        "\\ud800",
        "1",
    ]
    for _ in range(250):
        mangled = list(lines)
        for row in rng.choices(range(len(lines)), k=rng.randint(1, 2)):
            key, line, at = mangled[row].partition(":")[0], mangled[row], rng.randrange(len(mangled[row]))
            mangled[row] = rng.choice([f"{key}: {rng.choice(junk)}", line[:at] + rng.choice(junk) + line[at:], "#"])
        try:
            outcomes.add(type(load("\n".join(mangled))))
        except onthefly.OnTheFlyError as error:
            outcomes.add(type(error))
    assert outcomes == {onthefly.Config, ConfigError}
