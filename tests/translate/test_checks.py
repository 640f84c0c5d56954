"""Letter case, missing letters, and the flags on what stays doubtful."""

import pytest

from fairseq_emmt.translate.checks import is_strange
from fairseq_emmt.translate.protectors.exact import Names
from fairseq_emmt.translate.requests import Request
from fairseq_emmt.translate.search import Hypothesis
from fairseq_emmt.translate.spelling import Spelling

from scripted import ALPHABET, scripted


@pytest.mark.parametrize(
    ("source", "read", "answer", "expected"),
    [
        (
            "A MAN AND I RIDE XK-7",
            "A man and I ride XK-7",
            "Ein Mann fährt mit mir XK-7.",
            "EIN MANN FÄHRT MIT MIR XK-7",
        ),
        ("A BIG BOX OF 5 kg", "A big box of 5 kg", "Eine große Box zu 5 kg", "EINE GROSSE BOX ZU 5 kg"),
        (
            "Black Jacket For Women with USB",
            "Black jacket for women with USB",
            "schwarze Damenjacke mit USB.",
            "Schwarze Damenjacke mit USB",
        ),
        ("A dog runs!", "A dog runs!", "Ein Hund rennt", "Ein Hund rennt!"),
        ("Dog", "Dog", "Hund.", "Hund"),
        ("A man meets Marie Curie.", "A man meets Marie Curie.", "Ein Herr trifft Marie Curie.", None),
        ("A man and Marie Curie", "A man and Marie Curie", "Ein Herr und Marie Curie", None),
        ("Max. Load is low.", "Max. load is low.", "Die Höchstlast ist gering.", None),
    ],
)
def test_the_model_reads_ordinary_case_and_the_output_has_the_sources(source, read, answer, expected):
    result = scripted({read: answer})(source)
    assert (result.translation, result.flags) == (expected or answer, ())


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("<unk>rzte in <unk>sterreich essen <unk>pfel.", "Ärzte in Österreich essen Äpfel."),
        ("Das <unk>lgemälde und das <unk>l.", "Das Ölgemälde und das Öl."),
        ("Ein <unk> und <unk>xq", "Ein \ufffd und \ufffdxq"),
    ],
)
def test_a_missing_letter_is_restored_where_its_word_decides_it(written, expected):
    assert Spelling("de", ALPHABET).restore(written) == expected
    assert Spelling("xx", ALPHABET).restore(written) == written.replace("<unk>", "\ufffd")


def test_two_letters_that_tuning_added_are_not_mixed_up():
    assert Spelling("de", ALPHABET, "ÄÖ<").restore("Öngste um Özil, Öl und Ärzte") == "Ängste um Özil, Öl und Ärzte"


@pytest.mark.parametrize(
    ("source", "output", "flags"),
    [
        ("A dog runs.", "Ein <unk> rennt.", ("letter",)),
        ("A man in a blue shirt sits.", "Ein Mann im Hemd im Hemd sitzt.", ("repetition",)),
        ("A very very big dog.", "Ein sehr sehr großer Hund.", ()),
        ("The woman who runs.", "Die, die die Bahn läuft.", ()),
        ("A dog runs here.", "A dog runs here.", ("untranslated",)),
        ("A green wool sweater.", "Ein grüner Wolle sweater.", ("untranslated",)),
        ("The hat is orange.", "Der Hut ist orange.", ()),
        ("Jeans", "Jeans", ()),
        ("A man in Sweater Town.", "Ein Herr in Sweater Town.", ()),
        ("Dog", "Ein Hund rennt im Park", ("length",)),
        ("A dog runs along the beach with a ball.", "Ein Hund.", ("length",)),
        ("A dog runs.", "", ("length",)),
        ("Собака бежит по пляжу in snow.", "X1 im Schnee.", ("unknown",)),
        ("Собака бежит.", "never asked", ("unknown",)),
    ],
)
def test_what_is_flagged(source, output, flags):
    assert scripted(lambda _: output)(source).flags == flags


def pieces(text):
    """As a model that knows a few words whole, and spells the others."""
    return sum(1 if word in "brown dogs chase sheep Paris".split() else len(word) for word in text.split())


@pytest.mark.parametrize(
    ("source", "strange"),
    [
        ("brown dogs chase sheep", False),
        ("BROWN DOGS CHASE SHEEP", False),
        ("brown dogs chase zebus", False),
        ("an ox or an elk chase sheep", False),
        ("quokkas chase zebus", True),
    ],
)
def test_a_sentence_is_strange_if_many_of_its_long_words_are_spelt(source, strange):
    assert is_strange(source, pieces) == strange


@pytest.mark.parametrize(
    ("source", "names"),
    [("Dogs chase Marie Curie in Paris.", ["Marie Curie"]), ("Black Jacket For Women", []), ("A dog. Zebus run.", [])],
)
def test_a_name_is_kept_if_it_is_inside_a_plain_sentence_and_the_model_lacks_it(source, names):
    assert [source[span.start : span.end] for span in Names("en", pieces).find(source)] == names


def test_a_repeated_sentence_is_searched_once_and_a_bad_text_costs_no_other():
    translate = scripted({"A dog.": "Ein Hund."})
    results = translate.translator.run(map(Request, ["A dog. A dog.", "dog " * 2000, "\ud800", "<p>A dog.</p>", ""]))
    assert [result.translation for result in results] == ["Ein Hund. Ein Hund.", "", "", "<p>Ein Hund.</p>", ""]
    assert [bool(result.error) for result in results] == [False, True, True, False, False]
    assert translate.engine.read == ["A dog."] and "limit of 1,023" in results[1].advice


def test_sentences_are_spaced_as_the_target_has_it():
    assert scripted(lambda _: "犬。", ("en", "ja"))("A dog. A cat.").translation == "犬。犬。"
    assert scripted(lambda _: "Dog.", ("ja", "en"))("Ab。Cd。").translation == "Dog. Dog."


def test_a_runaway_is_searched_again_before_it_is_flagged():
    def search(sources, images, repeats):
        ends = not repeats and "▁dog" in sources[0]
        return [Hypothesis(ends, 0.0, ["▁Ein", "▁Hund", "."] if ends else ["▁Ein"] * 50)]

    (translate := scripted()).engine.translate = search
    assert (translate("A dog.").translation, translate("A dog.").flags) == ("Ein Hund.", ())
    assert translate("A cat.").flags == ("runaway",)
