"""A glossary's terms, and a memory's approved translations."""

import pytest

from fairseq_emmt.errors import InputError
from fairseq_emmt.translate.memory import Memory
from fairseq_emmt.translate.protectors.terms import Glossary, read_terms

from scripted import scripted

LANGS = ("en", "de")
TERMS = {"Red Fox": "", "bag": "Umhängetasche", "rain jacket": "Regenjacke", "jacket potato dish": "Ofenkartoffel"}
TERMS |= {
    "jacket": "Jacke",
    "hat": "Hut",
    "red": "purpurn",
    "knife": "Messer",
    "Apple": "",
    "apple": "Apfel",
    "犬": "Hund",
}
GLOSSARY = Glossary(TERMS.items(), LANGS)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("A RED FOX rain-jacket", {"RED FOX": "", "rain-jacket": "Regenjacke"}),
        ("Bags, knives and rain jackets", {"Bags": "Umhängetasche", "knives": "Messer", "rain jackets": "Regenjacke"}),
        ("A rain jacket potato dish", {"jacket potato dish": "Ofenkartoffel"}),
        ("That baggy e-bag or handbag hates rain\njacket", {"jacket": "Jacke"}),
        ("An apple from Apple's shop", {"apple": "Apfel", "Apple": ""}),
        ("この犬は", {"犬": "Hund"}),
    ],
)
def test_terms_are_found_whole_in_any_case_and_number_and_the_longest_first(text, found):
    assert {text[span.start : span.end]: span.target for span in GLOSSARY.find(text)} == found


@pytest.mark.parametrize(
    ("source", "answers", "expected"),
    [
        ("Two red hats", {"Two red hats": "Zwei purpurne Hüte"}, "Zwei purpurne Hüte"),
        ("A leather jacket", {"A leather jacket": "Eine Lederjacke"}, "Eine Lederjacke"),
        ("Two bags", {"Two bags": "Zwei Säcke", "Two Umhängetasches": "Zwei Umhängetaschen"}, "Zwei Umhängetaschen"),
        ("A hat", {"A hat": "Eine Hütte", "A Hut": "Eine Hütte", "A X1": "Ein X1"}, "Ein Hut"),
        ("A hat", {"A hat": "Eine Obhut", "A Hut": "Ein Hut"}, "Ein Hut"),
        ("A BAG", {"A bag": "Ein Sack", "A Umhängetasche": "Eine Umhängetasche"}, "EINE UMHÄNGETASCHE"),
        (
            "We like Red Fox.",
            {"We like Red Fox.": "Wir mögen Rotfuchs.", "We like X1.": "Wir mögen X1."},
            "Wir mögen Red Fox.",
        ),
        ("Red", {}, "Purpurn"),
    ],
)
def test_the_model_inflects_a_term_where_it_can(source, answers, expected):
    result = scripted(answers, glossary=GLOSSARY)(source)
    assert (result.translation, result.flags) == (expected, ())


@pytest.mark.parametrize(
    ("lang", "term", "forms", "other_words"),
    [
        ("fr", "cheval", ["chevaux"], ["chevalets"]),
        ("fr", "blanc", ["blanche", "blancs"], []),
        ("fr", "lit", ["lits"], ["litre"]),
        ("fr", "nouveau sac", ["nouveaux sacs"], ["nouveau sacrée"]),
        ("es_MX", "pantalón", ["pantalones"], []),
        ("es", "bota", ["botas"], ["botón"]),
        ("pt", "botão", ["botões"], []),
        ("nl", "huis", ["huizen"], []),
        ("ru", "красный ремень", ["красные ремни", "красными ремнями"], []),
        ("ru", "стол", ["столами"], ["столица"]),
        ("de", "Museum", ["Museen"], []),
        ("en", "knife", ["knives"], []),
        ("src", "zorb", ["zorben"], ["zorbanium"]),
    ],
)
def test_the_model_s_own_form_of_a_term_stands_and_a_word_that_only_looks_like_it_does_not(
    lang, term, forms, other_words
):
    glossary = Glossary([("thing", term)], ("en", lang))
    for words in forms + other_words:
        answers = {"See things.": f"Ab {words}.", f"See {term}s.": "Ab.", "See X1.": "Ab X1."}
        result = scripted(answers, ("en", lang), glossary=glossary)("See things.")
        assert result.translation == f"Ab {words if words in forms else term}."
        assert ("term" in result.flags) == (words in other_words)


@pytest.mark.parametrize(
    ("lang", "text", "found"),
    [
        ("fr", "Des chaussures de course et deux yeux", {"chaussures de course": "trainer", "yeux": "eye"}),
        ("es", "LÁPICES y pantalones", {"LÁPICES": "pencil", "pantalones": "trousers"}),
        ("ru", "Он купил сумку", {"сумку": "bag"}),
        ("fr", "Il va chez Aller", {"Aller": ""}),
        ("en", "A man dressed in dresses", {"dresses": "Kleid"}),
    ],
)
def test_a_term_is_found_in_its_other_forms_unless_it_is_a_name_or_may_be_an_english_verb(lang, text, found):
    terms = {"chaussure de course": "trainer", "œil": "eye", "lápiz": "pencil", "pantalón": "trousers"}
    glossary = Glossary((terms | {"сумка": "bag", "Aller": "", "dress": "Kleid"}).items(), (lang, "src"))
    assert {text[span.start : span.end]: span.target for span in glossary.find(text)} == found


def test_only_an_english_term_s_last_word_takes_the_plural():
    assert [span.target for span in Glossary([("sport bag", "Sporttasche")], LANGS).find("sports bag, sport bags")] == [
        "Sporttasche"
    ]


@pytest.mark.parametrize(("text", "hint"), [("yeux", "eyes"), ("verte", "green"), ("vert", "green")])
def test_the_model_reads_a_translation_with_an_s_where_the_source_has_a_plural(text, hint):
    (span,) = Glossary([("œil", "eye"), ("vert", "green")], ("fr", "en")).find(text)
    assert span.hint == hint


def test_a_plural_that_is_left_in_the_glossary_s_singular_is_flagged():
    answers = {"Two hats": "Zwei Mützen", "Two Huts": "Zwei Hut", "Two knives": "Zwei Messer"}
    translate = scripted(answers, glossary=GLOSSARY)
    assert [translate(text).flags for text in ("Two hats", "Two knives")] == [("term",), ()]


def test_a_term_that_the_model_drops_is_put_in_and_flagged():
    result = scripted(lambda _: "Eine fällt.", glossary=GLOSSARY, lexicon={"eine": "a", "fällt": "falls"})(
        "A bag falls."
    )
    assert (result.translation, result.flags) == ("Eine Umhängetasche fällt.", ("term",))


def test_a_glossary_that_contradicts_itself_is_refused_at_its_line(tmp_path):
    (path := tmp_path / "terms.csv").write_text("EN;DE\nbag;Tasche\n\nFox;\nbag;Tasche\n", "utf-8")
    assert read_terms(path, LANGS) == [("bag", "Tasche"), ("Fox", "")]
    for row, message in (("bag;Sack", "line 3: line 2 has another"), (";Sack", "line 3: the en cell")):
        path.write_text(f"en;de\nbag;Tasche\n{row}\n", "utf-8")
        with pytest.raises(InputError, match=message):
            read_terms(path, LANGS)


def test_an_approved_text_or_sentence_is_used_as_it_is():
    pairs = [
        ("Straw hat", "old"),
        ("Straw hat", "sonnenhut & co"),
        ("<p>A</p>\n<p>B</p>", "<p>a b</p>"),
        ("5 bags.", "Fünf!"),
    ]
    translate = scripted(
        {"A dog runs.": "Ein Hund rennt."}, memory=Memory(pairs), glossary=GLOSSARY, lexicon={"sonnenhut": "hat"}
    )
    expected = {
        " Straw  hat\n": " sonnenhut & co\n",
        "<p>A</p>\n<p>B</p>": "<p>a b</p>",
        "A dog runs. 5 bags.": "Ein Hund rennt. Fünf!",
        "<li>Straw <b>hat</b></li>": "<li><b>sonnenhut</b> &amp; co</li>",
    }
    assert {text: (result.translation, result.flags) for text in expected for result in [translate(text)]} == {
        text: (translation, ()) for text, translation in expected.items()
    }
    assert set(translate.engine.read) == {"A dog runs."}
