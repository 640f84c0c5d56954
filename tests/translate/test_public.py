"""Everyday text through the real t5-small, as it is."""

import re

from fairseq_emmt import Translator
from fairseq_emmt.translate.requests import Request

LINES = {
    "Doctors in Austria eat apples.": "^Ärzte in Österreich essen Äpfel",
    "The shop closes at 5 pm.": " 17 Uhr",
    "The bag weighs < 2 kg.": "wiegt < 2 kg",
    "About 1,500 people stand on the square.": " 1[. ]?500 ",
    "A <b>red</b> jacket with <i>two pockets</i>.": "^Eine <b>rote</b> Jacke mit <i>zwei Taschen</i>",
    "Hello %(name)s, your order has %d items.": r"^Hallo %\(name\)s, .* %d ",
    "A MAN IS RIDING A RED BICYCLE": "^EIN MANN .* FAHRRAD$",
    "Max. Load on the shelf is 20 kg.": "maximale .* 20 kg",
    "Two women carry brown bags.": "braune Umhängetaschen",
}


def test_the_public_model_gets_everyday_lines_right(tmp_path):
    (glossary := tmp_path / "terms.csv").write_text("en,de\nbrown bag,braune Umhängetasche\n", "utf-8")
    translator = Translator.load("google-t5/t5-small", source_lang="en", target_lang="de", beam=2, glossary=glossary)
    results = dict(zip(LINES, translator.run(map(Request, LINES)), strict=True))
    assert {
        text: one for text, one in results.items() if one.flags or not re.search(LINES[text], one.translation)
    } == {}
