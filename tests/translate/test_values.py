"""Numbers, units, money, times and dates keep their meaning, in the target's notation."""

from decimal import Decimal

import pytest
import regex
from babel import Locale
from babel.numbers import format_decimal
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.translate.protectors.quantities import Quantities

from scripted import scripted


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("It closes at 5 pm.", "Es schließt um 17 Uhr."),
        ("It closes at 5 p.m.", "Es schließt um 5 Uhr nachmittags."),
        ("It closes at 9:30 PM today.", "Es schließt heute abends um 9.30 Uhr."),
        ("It opens from 3 to 5 pm.", "Es öffnet von 15 bis 17 Uhr."),
        ("It opens from 3 to 5 pm.", "Es öffnet von 3 bis 5 Uhr nachmittags."),
        ("It opens from 9-5 pm.", "Es öffnet von 9 bis 17 Uhr."),
        ("It opens at 5:30.", "Es öffnet um 17:30 Uhr."),
        ("It opens at 17:30.", "Es öffnet abends um 5:30 Uhr."),
        ("It opens at 12 am.", "Es öffnet um 0 Uhr."),
        ("About 1,500 people came.", "Etwa 1500 Leute kamen."),
        ("About 1,500.50 people came.", "Etwa 1 500,5 Leute kamen."),
        ("A table with 4 legs and 4 chairs.", "Ein Tisch mit vier Beinen und 4 Stühlen."),
        ("A 3-year-old comes 5th in the 1980s.", "Ein Dreijähriger wird in den 1980ern Fünfter."),
        ("A 3-legged dog runs.", "Ein dreibeiniger Hund rennt."),
        ("The trip takes 3 days.", "Die Reise ist dreitägig."),
        ("Two dogs run.", "2 Hunde rennen."),
        ("A wall is 30 feet high.", "Eine 30-Fuß-Mauer steht."),
        ("The bag weighs 2kg.", "Die Tasche wiegt zwei Kilogramm."),
        ("It shows -8 degrees.", "Es zeigt minus 8°."),
        ("It costs $5 million.", "Es kostet 5 Millionen Dollar."),
        ("It costs $1.5 billion.", "Es kostet 1,5 Milliarden US-Dollar."),
        ("It takes 2 hours.", "Es dauert zwei Stunden."),
        ("He came on March 5, 2024.", "Er kam am 5. März 2024."),
        ("He came on 12/25/2024.", "Er kam am 25. Dezember 2024."),
        ("3 dogs run at 5 pm.", "Um 17 Uhr rennen 3 Hunde."),
        ("It has Bluetooth 5.0 and iOS 17.2.", "Es hat Bluetooth 5.0 und iOS 17.2."),
        ("Bluetooth 5.3 and 802.11g are in version 1.2b.", "Bluetooth 5.3 und 802.11g sind in Version 1.2b."),
        ("She is 100 percent sure.", "Sie ist hundertprozentig sicher."),
        ("Doors open at 7.30 today.", "Die Türen öffnen heute um 7.30 Uhr."),
        ("Table 2.1 and clause 4.1 apply.", "Tabelle 2.1 und Klausel 4.1 gelten."),
        ("She has a 20-dollar bill and 5 EUR.", "Sie hat einen 20-Dollar-Schein und 5 €."),
        ("It holds 10,000mAh.", "Es fasst 10.000 mAh."),
        ("It costs USD1,500.", "Es kostet 1.500 USD."),
        ("It costs $2.5bn.", "Es kostet 2,5 Mrd. Dollar."),
        ("It costs $2 million.", "Es kostet zwei Millionen Dollar."),
        ("It is from the 1930s.", "Es ist aus den 30er Jahren."),
        ("We close on December 24 and 25.", "Wir schließen am 24. und 25. Dezember."),
        ("It runs Dec 1-15, 2024.", "Es läuft vom 1. bis 15. Dezember 2024."),
        ("It runs March 28 to April 2.", "Es läuft vom 28. März bis 2. April."),
        ("In May 20 people came.", "Im Mai kamen 20 Leute."),
    ],
)
def test_a_right_rewriting_stands(source, output):
    translate = scripted(lambda text: output)
    assert (translate(source).translation, translate(source).flags) == (output, ())
    assert len(translate.engine.read) == 2


@pytest.mark.parametrize(
    ("english", "wrong", "right"),
    [
        ("5 pm", "5 Uhr", "17:00"),
        ("3 pm", "21 3 Uhr", "15:00"),
        ("3 pm", "21 15 Uhr", "15:00"),
        ("9 am", "9 Uhr abends", "09:00"),
        ("12 pm", "0 Uhr", "12:00"),
        ("9:30 pm", "21 Uhr", "21:30"),
        ("17:30", "5:30 Uhr", "17:30"),
        ("1,500", "1,500", "1.500"),
        ("2.5", "zwei", "2,5"),
        ("3", "dreizehn", "3"),
        ("1.500", "1.500", "1,500"),
        ("1873", "1.873", "1873"),
        ("12", "112", "12"),
        ("12", "-12", "12"),
        ("−8", "8", "−8"),
        (".25 inches", "25 Zoll", "0,25 Zoll"),
        ("30 feet", "30 Meter", "30 Fuß"),
        ("1 mile", "1 Kilometer", "1 Meile"),
        ("2 hours", "2 Minuten", "2 Stunden"),
        ("9" * 40 + " m", "9 m", "9" * 40 + " m"),
        ("5 m", "5 Minuten", "5 m"),
        ("2 KG", "2 Pfund", "2 KG"),
        ("30-foot", "30-Meter", "30 Fuß"),
        ("70 °F", "70 °C", "70 °F"),
        ('13"', "13 cm", '13"'),
        ("1 1/2 inches", "11/2 Zoll", "1 1/2 Zoll"),
        ("$1,500.50", "$1,500,50", "1.500,50 $"),
        ("$20", "20 Euro", "20 $"),
        ("2 billion", "2 Billionen", "2 Milliarden"),
        ("12.5%", "12,5", "12,5%"),
        ("< 2 kg", "2 kg", "< 2 kg"),
        ("10,000mAh", "10,000mAh", "10.000mAh"),
        ("10,000mAh", "10.000 Ah", "10.000mAh"),
        ("1,250kg/ha", "1,250kg/ha", "1.250kg/ha"),
        ("1,200/1,400", "1,200/1,400", "1.200/1.400"),
        ("7.30", "7.30", "7,30"),
        ("1,200 sq ft", "1.200 qm", "1.200 Quadratfuß"),
        ("12 fl. oz", "12 ml", "12 Flüssigunzen"),
        ("30 dollars", "30 Euro", "30 $"),
        ("30 USD", "30 Euro", "30 USD"),
        ("10^6", "106", "10^6"),
        ("1.5s", "1,5er", "1,5s"),
        ("5s", "5er", "5s"),
        ("10 000", "10 0", "10.000"),
        ("38 100", "38.100", "38 100"),
        ("600 012 345", "600.012.345", "600 012 345"),
        ("A1,000", "A1,0", "A1,000"),
        (":007", ":7", ":007"),
        ("$2.5bn", "2,5 Billionen $", "2,5 Milliarden $"),
        ("£5m", "5 £", "5 Millionen £"),
        ("6-12", "12-6", "6-12"),
        ("10x20 cm", "10 cm", "10x20 cm"),
        ("12/25/2024", "12/25/2024", "25.12.2024"),
        ("12/25/24", "12/25/24", "25.12.2024"),
        ("12/25/99", "12/25/99", "25.12.1999"),
        ("2024-03-05", "2024-05-03", "2024-03-05"),
        ("June 5th", "5. Juli", "5. Juni"),
    ],
)
def test_a_wrong_value_is_repaired_as_a_whole(english, wrong, right):
    def stubborn(text):
        """It copies placeholders, and gets everything else wrong."""
        middle = text.removeprefix("We saw ").removesuffix(" there.")
        return f"Wir sahen {middle if 'X' in middle else wrong} dort."

    for carrying, model in (("public", stubborn), ("taught", lambda text: f"Wir sahen {text[7:-7]} dort.")):
        result = scripted(model, carrying=carrying)(f"We saw {english} there.")
        assert (result.translation, result.flags) == (f"Wir sahen {right} dort.", ())


def test_an_english_ending_gives_way_to_the_targets():
    assert scripted({"It is 1980s pop.": "Es ist 1980s Pop."})("It is 1980s pop.").translation == "Es ist 1980er Pop."
    assert scripted({"She is 1st.": "Sie ist 1st."})("She is 1st.").translation == "Sie ist 1."


def test_a_number_behind_a_sign_of_times_keeps_its_zeros():
    assert scripted()("Qty x1,000").translation == "Qty x1.000"


def test_the_second_try_shows_the_model_the_value_in_the_targets_form():
    translate = scripted({"It closes at 5 pm.": "Es schließt um 5.", "It closes at 17:00.": "Es schließt um 17 Uhr."})
    assert translate("It closes at 5 pm.").translation == "Es schließt um 17 Uhr."


def test_what_cannot_be_repaired_is_flagged():
    assert scripted(lambda text: "Kinder 6 12 spielen.")("Children from 6 to 12 play.").flags == ("order",)
    assert scripted(lambda text: "Ein Hund und 7 Katzen.")("A dog and some cats.").flags == ("number",)
    result = scripted(lambda text: "Wir gewinnen heute.", lexicon={"gewinnen": "win", "heute": "today"})(
        "We win 31-27 today."
    )
    assert (result.translation, result.flags) == ("Wir gewinnen 31-27 heute.", ("lost",))
    result = scripted(lambda text: "Eine Mauer ist hoch.", lexicon={"ist": "is", "hoch": "high"})(
        "A wall is 30 feet high."
    )
    assert (result.translation, result.flags) == ("Eine Mauer ist 30 Fuß hoch.", ("lost",))


@pytest.mark.parametrize(
    ("lang", "expected", "flags"),
    [("en", "03/04/2024", ("date",)), ("en_US", "04.03.2024", ()), ("en_GB", "03.04.2024", ())],
)
def test_a_date_that_reads_in_two_ways_needs_a_region(lang, expected, flags):
    result = scripted(langs=(lang, "de"))("03/04/2024")
    assert (result.translation, result.flags) == (expected, flags)


@pytest.mark.parametrize(
    ("langs", "source", "output", "expected"),
    [
        (("de", "en"), "Es schließt um 17 Uhr.", "It closes at 5 pm.", None),
        (("de", "en"), "Er kam 5 am Montag mit dem 2. Hund.", "He came 5 on Monday with the second dog.", None),
        (("deu_Latn", "eng_Latn"), "Es kostet 1.500,50 €.", "It costs 1.500,50 €.", "It costs €1,500.50."),
        (("en", "fr"), "It costs 1,500.50 at 5:30 pm.", "Il vaut 1,500.50 a 17h30.", "Il vaut 1\u202f500,50 a 17h30."),
        (("en", "de_CH"), "It has 1,500.5 parts.", "Es hat 1'500.5 Teile.", None),
        (("de_CH", "en"), "Es hat 1'500 oder 2’500 Teile.", "It has 1,500 or 2,500 parts.", None),
        (("en", "en_GB"), "She is 1st.", "It was her 1st win.", None),
        (("en", "hi"), "5 million", "5", "5,000,000"),  # Hindi counts in lakhs and crores
        (("de", "en"), "Es sind 40 Prozent von 400 Metern.", "It is 40 per cent of 400 metres.", None),
        (("de", "en"), "Es geht am 24. und 25. Dezember.", "It goes on December 24 and 25.", None),
        (("de", "en"), "Es geht am 6. November.", "It goes on Nov. 6.", None),
        (("es", "en"), "Son 26\xa0750 USD.", "It is $26,750.", None),
        (("en", "fr"), "It is 2 billion liters.", "Il y a 2 milliards de litres.", None),
        (("fr", "en"), "Il ferme a 17 h 30.", "It closes at 5:30 pm.", None),
        (("en", "fr"), "It costs €100 million.", "Il vaut 100 millions d’euros.", None),
        (("en", "fr"), "19th", "19", "dix-neuvième"),
        (("en", "fr"), "1930s", "1930", "1930s"),
        (("en", "ru"), "It is 72 kilometers for 20 million.", "Это 72 км для 20 млн зрителей.", None),
        (("en", "xx"), "It has 1,500.5 parts.", "Ma 1,500.5 pu lo.", None),
    ],
)
def test_other_languages_have_their_own_notation(langs, source, output, expected):
    result = scripted(lambda text: output, langs)(source)
    assert (result.translation, result.flags) == (expected or output, ())


@pytest.mark.parametrize(("source", "accepted"), [("3月", True), ("3匹", False), ("13月", False)])
def test_a_numbered_month_may_become_its_name(source, accepted):
    (span,) = Quantities(Locale("ja"), Locale("en")).find(source)
    assert bool(regex.search(span.accepts("in March"), "in March")) == accepted


@given(st.integers(0, 10**9), st.integers(0, 2), st.permutations(["en", "de", "fr", "pt", "ru", "ja"]))
def test_any_number_is_written_as_babel_writes_it(digits, places, langs):
    number = Decimal(digits * 10 + 1).scaleb(-places)
    source, expected = (format_decimal(number, "#,##0.##", lang) for lang in langs[:2])
    assert scripted(langs=langs[:2])(source).translation == expected
