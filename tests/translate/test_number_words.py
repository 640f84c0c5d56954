"""A number that is spelt out keeps its value, and words that only look like one are left to the model."""

from decimal import Decimal
from functools import cache

import pytest
from babel import Locale
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.formats.markup import TAG
from fairseq_emmt.translate.protectors.numbers import Notation
from fairseq_emmt.translate.protectors.quantities import Quantities

from scripted import scripted


@cache
def quantities(source, target="de"):
    return Quantities(Locale(source), Locale(target))


@pytest.mark.parametrize(
    ("english", "right", "wrong", "digits"),
    [
        ("ninety-four", "vierundneunzig", "vierzig", "94"),
        ("sixty seven", "67", "sechsundsiebzig", "67"),
        ("thirteen", "dreizehn", "dreißig", "13"),
        ("two hundred", "zweihundert", "zweihundert fünfzig", "200"),
        ("two hundred and fifty-six", "zweihundertundsechsundfünfzig", "zweihundert Fünfundfünfzig", "256"),
        ("fifteen hundred", "tausendfünfhundert", "fünfzehn", "1.500"),
        ("two thousand and twenty", "2020", "2.020", "2020"),
        ("two trillion", "zwei Billionen", "zwei Trillionen", "2 Billionen"),
        ("one million two hundred and one", "1.000.201", "1 Million", "1.000.201"),
        ("thirty-first", "einunddreißigsten", "dreißigjährige", "31."),
        ("twenty miles", "zwanzig Meilen", "zwanzig Kilometer", "20 Meilen"),
    ],
)
def test_the_model_s_words_stand_if_they_are_right_and_give_way_to_digits_if_not(english, right, wrong, digits):
    for wording, expected in ((right, right), (wrong, digits)):
        answers = {
            f"We saw {english} there.": f"Wir sahen {wording} dort.",
            f"We saw {digits} there.": f"Wir sahen {digits} dort.",
        }
        for carrying in ("public", "taught"):
            result = scripted(answers, carrying=carrying)(f"We saw {english} there.")
            assert (result.translation, result.flags) == (f"Wir sahen {expected} dort.", ())


def test_a_number_in_digits_is_not_the_start_of_a_longer_one_in_words():
    answers = {"Wir sahen 60 dort.": "We saw sixty-seven there.", "Wir sahen X1 dort.": "We saw X1 there."}
    assert scripted(answers, ("de", "en"))("Wir sahen 60 dort.").translation == "We saw 60 there."


@pytest.mark.parametrize(
    ("lang", "text", "found"),
    [
        ("en", "Sixty-seven came, and FORTY left.", ["67", "40"]),
        ("en", "between twenty and thirty tennis players", ["20", "30"]),
        ("en", "a twenty-one-year-old", ["21"]),
        ("en", "twelve men at half past five, or at five thirty", []),
        ("en", "a few hundred in their twenties, or 5 hundred", ["5"]),
        ("en", "It costs nineteen ninety-nine.", []),
        ("en", "She saw Ocean's Thirteen. Twenty One Pilots played.", []),
        ("en", "twenty one-dollar bills for twenty first graders", []),
        ("en", "a thirty-second film", []),
        ("en", "between five hundred and two thousand", []),
        ("en", f"two {TAG}hundred{TAG} fifty, sixty\N{NON-BREAKING HYPHEN}seven", []),
        ("en", "thousand million billion trillion", []),
        ("de", "Es sind zwanzig. Dann war er dreißig ein Jahr lang.", ["20"]),
        ("fr", "vingt et une ou quatre-vingt-dix-sept, septante-trois", ["21", "97"]),
        ("it", "venti forti", []),
    ],
)
def test_only_what_is_surely_one_number_counts(lang, text, found):
    assert [span.target for span in quantities(lang).find(text)] == found


@given(st.integers(13, 999_999), st.sampled_from(["en", "de", "es", "fr", "nl", "pt"]))
def test_any_number_is_read_as_cldr_spells_it_or_else_left_alone(number, lang):
    for words in Notation(Locale(lang)).words(Decimal(number)):
        found = [span.target.replace(".", "") for span in quantities(lang).find(words)]
        # A bare "cent" is vague, and French drops the last letter of "quatre-vingts" before "mille".
        assert found == [str(number)] or (not found and (number in (100, 1000) or "vingt mille" in words))
