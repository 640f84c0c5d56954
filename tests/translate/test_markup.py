"""HTML keeps its tags, attributes, entities and structure, and white space stays as it was."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.formats.markup import Block, html_blocks, is_html, plain_blocks
from fairseq_emmt.translate.protectors.terms import Glossary

from everyday import Structure
from scripted import scripted

FRENCH = {"a": "une", "red": "rouge", "car": "voiture", "stops": "freine", "here": "ici", "big": "grande"}


def french(text):
    """Word for word, but a colour follows its noun."""
    words = text.lower().replace("red car", "car red").replace(".", " .").split()
    return " ".join(FRENCH.get(word, word.upper()) for word in words).replace(" .", ".").replace("x", "X")


@pytest.fixture(scope="module")
def translate():
    return scripted(french, ("en", "fr"), lexicon={theirs: ours for ours, theirs in FRENCH.items()})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("A <b>red</b> car stops.", "Une voiture <b>rouge</b> freine."),
        ("A <B>red</B> <i>car</i> stops.", "Une <i>voiture</i> <B>rouge</B> freine."),
        ("<a href='?a=1&b=>'>A <b>red</b> car</a> stops.", "<a href='?a=1&b=>'>Une voiture <b>rouge</b></a> freine."),
        ("<b>A red car stops</b>.", "<b>Une voiture rouge freine</b>."),
        ("A car <b>stops.</b>", "Une voiture <b>freine.</b>"),
        ("A car <b>stops. A car</b> stops.", "Une voiture <b>freine. Une voiture</b> freine."),
        ("A car <b>stops here", "Une voiture <b>freine ici"),
        ("A car</b> stops", "Une voiture</b> freine"),
        ("A <b>c</b>ar stops.", "Une <b>voiture</b> freine."),
        ("A car <i class=icon></i> stops.", "Une voiture <i class=icon></i> freine."),
        (
            "<h1>A car</h1>\n<p>A car<br/>stops <!-- a <b> car --></p>",
            "<h1>Une voiture</h1>\n<p>Une voiture<br/>freine <!-- a <b> car --></p>",
        ),
        ("<p>A red car\n   stops\n here.</p>", "<p>Une voiture rouge\n   freine\n ici.</p>"),
        ("A car&nbsp;stops &amp; 5&nbsp;kg &lt; 6", "Une voiture&nbsp;freine &amp; 5&nbsp;kg &lt; 6"),
        ("A <code>red <b>car</b></code> stops.", "Une <code>red <b>car</b></code> freine."),
        ("<p translate=no>A car<p>A car</p>", "<p translate=no>A car<p>Une voiture</p>"),
        (
            "<div class='a notranslate'><div>A</div> car</div>A car",
            "<div class='a notranslate'><div>A</div> car</div>Une voiture",
        ),
        (
            "<script>a<b; '</p>'</script><style>a {}</style>a car",
            "<script>a<b; '</p>'</script><style>a {}</style>une voiture",
        ),
        ("A car H<sub>2</sub>O stops<sup>1</sup>.", "Une voiture H<sub>2</sub>O freine<sup>1</sup>."),
        ("<b>A car</b> < 5 stops <3", "<b>Une voiture</b> &lt; 5 freine &lt;3"),
        ("  A car.\tA car. \n\n A car.  A car\r\n", "  Une voiture.\tUne voiture. \n\n Une voiture.  Une voiture\r\n"),
    ],
)
def test_markup_and_spacing_end_up_round_the_right_words(translate, source, expected):
    assert translate(source).translation == expected


def test_the_format_decides_what_a_tag_is(translate):
    assert [is_html(text) for text in ("a < b > c", "<name>", "R&D;", "x<b", "<B>", "&eacute;")] == [False] * 4 + [
        True
    ] * 2
    assert translate("<code>a car</code>", "text").translation == "<code>une voiture</code>"
    assert translate("<x-y>a car</x-y>", "html").translation == "<x-y>une voiture</x-y>"


def test_letters_are_read_as_letters_and_the_models_own_signs_are_escaped():
    translate = scripted({"The café's dog": "Hund & Café"})
    assert translate("The caf&eacute;&#39;s dog").translation == "Hund &amp; Caf&eacute;"


def test_a_tag_with_no_evidence_is_flagged():
    result = scripted(lambda text: "Ein Hund rennt weg.")("A <b>red</b> car stops.")
    assert result.flags == ("markup",) and result.translation.count("<b>") == result.translation.count("</b>") == 1


PARTS = [
    *"""<b> </b> <p> </p> <br> <code> </code> <!-- --> <! <? < > </ &amp; &#0; &x; & " = <script> a . 5""".split(),
    " ",
    "\n",
]


@given(st.lists(st.sampled_from([*PARTS, "<a b='", "<li translate=no>", "&fjlig;", "\ufff9", "\ufffc", "<![if", "]>"])))
def test_any_soup_of_markup_is_read_without_loss(translate, parts):
    source = "".join(parts)
    assert "".join("".join(one.raw) if isinstance(one, Block) else one for one in html_blocks(source)) == source
    assert translate(source, "html").error is None


WORDS = st.lists(st.sampled_from([*FRENCH, "stops.", "5", "%s"]), min_size=1, max_size=3).map(" ".join)
TAGGED = st.recursive(
    WORDS,
    lambda inner: st.builds(
        lambda tag, parts: f"<{tag}>{' '.join(parts)}</{tag}>", st.sampled_from("abi"), st.lists(inner, max_size=3)
    ),
)


@given(st.lists(TAGGED, max_size=4).map(" ".join))
def test_tags_nest_as_they_did(translate, source):
    output = translate(source).translation
    assert Structure(output).found == Structure(source).found and output.count("voiture") == source.count("car")


def test_plain_blocks_have_the_words_alone():
    assert plain_blocks("<p>A <b>red</b>\n car &amp; co</p><ul><li>Blue</li></ul>") == ["A red car & co", "Blue"]
    assert plain_blocks("a < b\n\n c ") == ["a < b", "c"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Pay <b>1,299</b>.00 now", "Pay <b>1.299</b>,00 now"),
        ("Pay <b>1,299<i>.</i></b><u>50</u> now", "Pay <b>1.299<i>,</i></b><u>50</u> now"),
        ("Pay 1,<b>050</b> now", "Pay 1.<b>050</b> now"),
        ("See <b>1.2</b>.3 now", "See <b>1.2</b>.3 now"),
    ],
)
def test_a_number_with_a_tag_inside_keeps_its_digits(source, expected):
    for carrying in ("public", "taught", None):
        result = scripted(carrying=carrying)(source)
        assert result.translation == expected and "number" not in result.flags


@pytest.mark.parametrize(
    ("source", "first", "second", "flags"),
    [
        ("See <b>30</b> feet.", "Sieh 30 Fuß.", "", ()),
        ("See <b>30</b> feet.", "Sieh 30 Meter.", "Sieh X1 Fuß.", ()),
        ("See <b>30</b> feet.", "Sieh 30 Meter.", "Sieh X1 Meter.", ("number",)),
        ("See <b>5</b> pm.", "Sieh 5 Uhr.", "Sieh X1 Uhr.", ("number",)),
        ("See <b>30</b> tote <i>bags</i>.", "Sieh 30 große Stofftaschen.", "", ()),
        ("See <b>30</b> tote <i>bags</i>.", "Sieh 30 große Beutel.", "", ("term",)),
    ],
)
def test_a_value_or_term_that_a_tag_divides_is_checked_as_a_whole(source, first, second, flags):
    glossary = Glossary([("tote bag", "Stofftasche")], ("en", "de"))
    result = scripted(lambda text: second if "X1" in text else first, glossary=glossary)(source)
    assert tuple(flag for flag in result.flags if flag != "markup") == flags
    assert flags or "Meter" not in result.translation
