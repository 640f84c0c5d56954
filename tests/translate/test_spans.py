"""Placeholders, addresses, codes and unreadable words come out byte for byte, whatever the model makes of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.core.tokenizer import PLACEHOLDERS

from everyday import generate
from scripted import scripted

LITERALS = (
    r"""
    %s %d %5.2f %lld %@ %1$s %(name)s %<name>s %{name} %NAME% %1 {} {0} {name} {name!r:>8} {{name}} {{{name}}} ${name}
    $name #{name} :name *|FNAME|* [[name]] <name> <0> `ls` \n https://example.org/wiki/Bank_(river)
    www.example.com/?a=1&b=2 example.com example.com:80/a info@example.com @name #summer IMG_4266.jpg README.md
    docs/a.txt /usr/bin/env C:\a\b.txt
    XK-4471 ab-200 B52 4K 007 007-210 4471-XK 1.2.3 snake_case 12-345-678 東京 🙂 👩‍👩‍👧 naïve ™
""".split()
    + ["{{ a.b | f: 'x. Y' }}", "{% if a > b %}", "<%= name %>", "{n, number, ::percent}", "+1 555-010-1234"]
)


@pytest.mark.parametrize("literal", LITERALS)
def test_the_whole_of_each_kind_is_kept_from_the_model(literal):
    translate = scripted({"We see \x01, and go.": "Wir sehen \x01 und gehen."}, carrying="taught")
    result = translate(f"We see {literal}, and go.", "text")
    assert (result.translation, result.flags) == (f"Wir sehen {literal} und gehen.", ())


@pytest.mark.parametrize(
    "text",
    ["A dog.It runs.", "A dog and/or a cat.", "Note:this is it.", 'The dog\'s t-shirt (red) says "no"!', "R&D is fun."],
)
def test_ordinary_words_are_no_spans(text):
    (translate := scripted())(text)
    assert translate.engine.read == [text]


def test_a_percent_sign_in_running_text_is_no_placeholder():
    (translate := scripted(carrying="taught"))("It is 100% silk and 20 % down, a %age.")
    assert translate.engine.read == ["It is \x01 silk and \x02 down, a %age."]


@given(
    st.lists(st.sampled_from(LITERALS), min_size=1, max_size=12),
    st.lists(st.sampled_from(["Hund", " rennt ", " ", ".", " X1 ", " X2 ", *PLACEHOLDERS]), max_size=12),
    st.sampled_from(["public", "taught", None]),
)
def test_each_arrives_as_often_as_it_was_sent_whatever_the_model_writes(literals, written, carrying):
    text = "A dog and " + " and ".join(literals) + " runs."
    output = scripted(lambda _: "".join(written), carrying=carrying)(text, "text").translation
    assert [output.count(literal) for literal in literals] == [text.count(literal) for literal in literals]
    assert not set(output) & set(PLACEHOLDERS) and max(output) < "\U000f0000"


@pytest.mark.parametrize("carrying", ["public", "taught", None])
@pytest.mark.parametrize("model", [lambda text: " ".join(text.split()[::-1]), lambda text: "Ein Hund."])
def test_everyday_lines_survive_a_model_that_reverses_or_drops_everything(model, carrying):
    translate = scripted(model, carrying=carrying)
    lines = [line for line in generate(200) if line.kind in ("exact", "markup", "spacing")]
    assert [
        (line.text, output) for line in lines if not line.is_right(output := translate(line.text).translation)
    ] == []


def test_a_public_model_reads_a_code_and_gets_a_placeholder_only_if_it_fails():
    answers = {"Room X1 has a B52.": "Raum X1 hat eine B-52.", "Room X1 has a X2.": "Raum X1 hat eine X2 X2 X7."}
    assert scripted(answers)("Room X1 has a B52.").translation == "Raum X1 hat eine B52."


def test_a_placeholder_begins_no_compound_unless_the_source_has_one():
    translate = scripted(lambda text: "Wir senden X1-Fotos.")
    assert translate("We send {count} photos.").translation == "Wir senden {count} Fotos."
    assert translate("We send {kind}-like photos.").translation == "Wir senden {kind}-Fotos."


def test_arguments_that_go_by_position_keep_their_order():
    swapping = scripted({"We gave X1 to X2.": "An X2 gaben wir X1."})
    assert swapping("We gave {a} to {b}.").translation == "An {b} gaben wir {a}."
    result = swapping("We gave %d to %s.")
    assert (result.translation, result.flags) == ("An %d gaben wir %s.", ("order",))


def test_the_words_inside_an_icu_choice_are_kept_and_flagged():
    choice = "{n, plural, one {# dog. Yes} other {# dogs}}"
    result = scripted({"We have X1.": "Wir haben X1."})(f"We have {choice}.")
    assert (result.translation, result.flags) == (f"Wir haben {choice}.", ("untranslated",))


def test_symbols_at_the_edges_and_bullets_are_no_part_of_a_sentence():
    translate = scripted(
        {"A dog runs.": "Ein Hund rennt.", "A X1 runs.": "Ein X1 rennt.", "A dog X1 runs.": "Ein Hund X1 rennt."}
    )
    for before, after in [("• ", " 🙂"), ("- ", ""), ("=", ""), ("1. ", " ✓"), ("## ", "")]:
        assert translate(f"{before}A dog runs.{after}").translation == f"{before}Ein Hund rennt.{after}"
    assert translate("A dog™ runs.").translation == "Ein Hund™ rennt."
