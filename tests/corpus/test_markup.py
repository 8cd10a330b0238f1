"""TMX, XLIFF, and WMT's XML and SGML."""

import gzip
import re
import zipfile

import pytest
from lxml import etree
from streams import config, take, texts
from translate.storage import tmx, xliff

from onthefly import DataError, Loader


def memory(*units, srclang="en-US", before=""):
    variant = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'
    body = "\n".join(f"<tu>{''.join(variant.format(*item) for item in unit.items())}</tu>" for unit in units)
    return f'{before}<tmx><header srclang="{srclang}"/><body>\n{body}\n</body></tmx>'


THREE = {"EN-us": "cat", "de_DE": "Katze", "fr": "chat"}


def test_published_memories_read_as_in_translate_toolkit(desk, shared):
    folder = shared / "data" / "formats"
    content = zipfile.ZipFile(folder / "tico19.en-ar.tmx.zip").read("all.en-ar.tmx")
    for path, store in (
        ("tico19.en-ar.tmx.zip::*.tmx", tmx.tmxfile.parsestring(content)),
        ("validators.de.xlf", xliff.xlifffile.parsestring((folder / "validators.de.xlf").read_bytes())),
    ):
        assert desk.pairs(path_xml=f"{folder}/{path}") == [(unit.source, unit.target) for unit in store.units]


def test_wmts_files_read_as_in_lxml(desk, shared, caplog):
    folder = shared / "data" / "formats"
    tree = etree.fromstring(gzip.decompress((folder / "wmt-sample.xml.gz").read_bytes()))
    expected = []
    for doc in tree.iter("doc"):
        references = {seg.get("id"): seg.text for seg in doc.iterfind("ref//seg")}
        pairs = [(seg.text, references.get(seg.get("id"))) for seg in doc.iterfind("src//seg")]
        expected += [pair if all(pair) else ("", "") for pair in pairs]
    assert desk.pairs(path_xml=folder / "wmt-sample.xml.gz") == expected
    assert f"lack a side, {expected.count(('', ''))} in all" in caplog.text
    paths = [folder / f"wmt21-terms.{language}.sgm.gz" for language in ("en", "fr")]
    trees = [etree.HTML(gzip.decompress(path.read_bytes()).decode()) for path in paths]
    sides = [["".join(seg.itertext()).strip() for seg in tree.iter("seg")] for tree in trees]
    assert desk.pairs(path_sgm=paths[0], path_sgm_tgt=paths[1]) == list(zip(*sides, strict=True))


@pytest.mark.parametrize(
    ("units", "srclang", "keys", "expected"),
    [
        ([THREE], "en-US", {"tgt_lang": "DE"}, [("cat", "Katze")]),
        ([THREE], "en-US", {"src_lang": "fr", "tgt_lang": "en"}, [("chat", "cat")]),
        ([{"de": "b", "en": "a"}, {"en": "c"}, {"de": "d"}], "en", {}, [("a", "b"), ("", ""), ("", "")]),
        ([{"en": "a", "de": "b"}], "en", {"src_lang": "de"}, [("b", "a")]),
        ([{"en": "a", "de": "b"}], "en", {"tgt_lang": "en"}, [("b", "a")]),
        ([{"en": "a", "de": "b"}], "*all*", {"tgt_lang": "de"}, [("a", "b")]),
        ([{"en-GB": "colour", "en-US": "color"}], "en-US", {}, [("color", "colour")]),
        ([{"en": "a", "pt-BR": "b", "pt": "c"}], "en", {"tgt_lang": "pt"}, [("a", "c")]),
        ([THREE], "en", {}, r"line 2: the target may be any of \['de-de', 'fr'\]\. Choose with src_lang and tgt_lang"),
        ([{"en": "a", "de": "b"}, {"en": "a", "fr": "b"}], "en", {}, "line 3: the target may be any of"),
        ([{"en": "a", "de": "b"}], "*all*", {}, "the source may be any of"),
        ([{"en": "a", "pt-BR": "b", "pt-PT": "c"}], "en", {"tgt_lang": "pt"}, "pt may be any of"),
        ([THREE], "en", {"tgt_lang": "cs"}, r"no unit of a has both sides. It has the languages \['de-de', 'en-us'"),
    ],
)
def test_languages_choose_the_sides(desk, units, srclang, keys, expected):
    desk.write("a", memory(*units, srclang=srclang))
    if isinstance(expected, str):
        with pytest.raises(DataError, match=expected):
            desk.open(path_xml="a", **keys)
    else:
        assert desk.pairs(path_xml="a", **keys) == expected


@pytest.mark.parametrize(
    "content",
    [
        memory({"en": "Press <bpt>&lt;b></bpt><hi>Start</hi><ept>&lt;/b></ept><ph>{1}</ph>", "de": "<![CDATA[ä&]]>"}),
        """<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2"><file><body><group><trans-unit>
        <source>Press <g>Start</g><x/><ph>%s</ph></source><target><mrk>ä</mrk>&amp;</target><note>no</note>
        <alt-trans><source>no</source><target>no</target></alt-trans></trans-unit></group></body></file></xliff>""",
        """<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de"><x:file><x:unit>
        <x:originalData><x:data>no</x:data></x:originalData>
        <x:segment><x:source>Press <x:pc>Start</x:pc><x:ph/></x:source>
        <x:target><x:cp hex="00E4"/>&amp;</x:target></x:segment><x:ignorable><x:source> </x:source></x:ignorable>
        </x:unit></x:file></x:xliff>""",
        """<dataset><collection><doc><hyp lang="de"><p><seg id="1">no</seg></p></hyp>
        <ref lang="de"><p><seg id="1">ä&amp;</seg></p></ref>
        <src lang="en"><p><seg id="1">Press Start</seg></p></src></doc></collection></dataset>""",
    ],
    ids=["TMX", "XLIFF 1.2", "XLIFF 2", "WMT"],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1"])
def test_markup_gives_its_text_without_native_code(desk, content, encoding):
    declared = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>\r\n<!DOCTYPE x SYSTEM "absent.dtd">'
    assert desk.pairs(path_xml=desk.write("a", (declared + content).encode(encoding))) == [("Press Start", "ä&")]


@pytest.mark.parametrize(
    ("root", "unit"),
    [
        (
            "tmx",
            '<tu><prop type="{}">0.5</prop><tuv lang="en"><seg>a</seg></tuv><tuv lang="de"><seg>b</seg></tuv></tu>',
        ),
        ("xliff", '<trans-unit {}="0.5"><source>a</source><target>b</target></trans-unit>'),
        ("dataset", '<doc><src lang="en"><seg>a</seg></src><ref lang="de"><seg {}="0.5">b</seg></ref></doc>'),
    ],
    ids=["TMX", "XLIFF", "WMT"],
)
def test_fields_are_the_attributes_and_properties_of_a_unit(desk, root, unit):
    desk.write("a", f"<{root}>{unit.format('score')}\n{unit.format('other')}</{root}>")
    keys = {"path_xml": "a", "src_lang": "en", "fields": {"weight": "score"}}
    lines = desk.lines(**keys, bad_lines="skip")
    assert lines.tgt.strings() == ["b", ""] and lines.fields["weight"].tolist() == [0.5, 0]
    with pytest.raises(DataError, match=r"a, line 2: no attribute or property score \(only \['other'\]"):
        desk.open(**keys)


def test_shards_that_go_in_different_directions_get_a_warning_until_the_keys_choose(desk, caplog):
    sources = ["en-US", "en-GB", "de"]
    paths = [desk.write(source, memory({"en": "a", "de": "b"}, srclang=source)) for source in sources]
    assert desk.src(path_xml=paths, src_lang="en") == ["a", "a", "a"] and not caplog.text
    assert desk.src(path_xml=paths) == ["a", "a", "b"]
    assert "en-US goes from en to de, but de goes from de to en. Set src_lang" in caplog.text


def test_xliff_keeps_its_direction_unless_the_keys_ask_for_the_opposite(desk, caplog):
    unit = "<trans-unit><source>a</source><target>b</target></trans-unit>"
    desk.write("a", f'<xliff><file source-language="en-US" target-language="de">{unit}</file></xliff>')
    assert desk.pairs(path_xml="a", src_lang="de", tgt_lang="en") == [("b", "a")] and not caplog.text
    assert (
        desk.pairs(path_xml="a", tgt_lang="fr") == [("a", "b")] and "from 'en-us' to 'de', not any to fr" in caplog.text
    )


def test_languages_come_from_the_top_level_too_and_still_reach_transforms(desk, caplog):
    data = {"a": {"path_xml": desk.write("a", memory(THREE)), "src_lang": "fr"}}
    config(data, tgt_lang="de")
    assert not caplog.text
    for language, word in (("de", "Katze"), ("en", "cat")):
        with Loader(config(data, tgt_lang=language, transforms=["lang_prefix_both"])) as loader:
            batches = take(loader, 1)
            assert texts(loader, batches)["a", 1, 0][:3] == ["<FROM_fr>", f"<TO_{language}>", "chat"]
            assert word in texts(loader, batches, "tgt")["a", 1, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (memory({"en": "&a;"}, before='<!DOCTYPE tmx [<!ENTITY a "aa">]>'), "line 1: the entity a is not"),
        (memory({"en": "&a;"}, before='<!DOCTYPE tmx [<!ENTITY a SYSTEM "own.txt">]>'), "the entity a is not"),
        (memory({"en": "&nbsp;"}, before='<!DOCTYPE tmx SYSTEM "own.dtd">'), "line 2: the entity nbsp is not"),
        (memory({"en": "<hi>" * 101}), "nested more than 100 deep"),
        (memory({"en": "R & D"}), "line 2: not valid XML .* &amp;"),
        (memory({"en": "a", "de": "b"})[:-5], "Fetch the whole file"),
        ("<resources/>", "the root is <resources>"),
        (memory({"en": "&#x1F;"}), "line 2: not valid XML .* forbids control characters"),
        (memory({"en": "a", "de": "b"}) * 2, "Give each document a file"),
    ],
    ids=range(9),
)
def test_faults_of_xml_are_named(desk, content, message):
    with pytest.raises(DataError, match=message):
        desk.open(path_xml=desk.write("a", content))


def test_sgml_may_have_bare_signs_and_segments_of_any_layout(desk):
    content = '<srcset>\r\n<seg id="1">a < b & <i x="<">c</i><br/> &amp;lt; <URL></seg>'
    content += "<SEG id=2/>\r\n<seg>d\r\ne</seg></srcset>"
    assert desk.src(path_sgm=desk.write("a", content)) == ["a < b & c &lt; <URL>", "", "d e"]
    with pytest.raises(DataError, match="ends before its last tags"):
        desk.open(path_sgm=desk.write("cut", content.removesuffix("</srcset>")))
    with pytest.raises(DataError, match=re.escape("a has 3 lines but b has 1")):
        desk.open(path_sgm="a", path_sgm_tgt=desk.write("b", "<seg>x</seg>"))
