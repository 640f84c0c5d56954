"""How well a model's confidence finds bad translations, and how it takes letter case and terms, English to German.

python scripts/measure_review.py MODEL VALID [FAR]

VALID is a table of pairs, and FAR a file of English lines of another kind than the model has learnt from.
"""

import re
import string
import sys
from pathlib import Path

import numpy as np
from sacrebleu import corpus_bleu, corpus_chrf

from fairseq_emmt import Translator
from fairseq_emmt.core.augment import plain_forms
from fairseq_emmt.core.word_links import link_words
from fairseq_emmt.formats.text import read_lines
from fairseq_emmt.prepare.captions import CaptionFiles, read_pairs
from fairseq_emmt.translate.models import open_model
from fairseq_emmt.translate.protectors.terms import Glossary
from fairseq_emmt.translate.requests import Request
from fairseq_emmt.translate.search import Search

LANGS = ("en", "de")
CAPTIONS = 300
# Right but unusual translations, chosen by a language model. The part before a bar is what every form has.
UNUSUAL = """dog:Vierbeiner street:Fahrbahn hat:Kopfbedeckung jacket:Jopp|e bicycle:Drahtesel bike:Drahtesel
    car:Kraftwagen boy:Knab|e girl:Mädel beach:Gestad|e building:Bauwerk shirt:Oberhemd ball:Spielball table:Tafel
    horse:Gaul boat:Nachen dress:Rob|e sidewalk:Trottoir crowd:Getümmel bag:Umhängetasch|e red:purpurn
    blue:azurblau large:gewaltig small:winzig camera:Fotoapparat guitar:Klampf|e field:Gefild|e child:Sprössling"""


class OwnTerms:
    """A glossary for each text."""

    def __init__(self, terms):
        self._glossaries = {text: Glossary(entries, LANGS) for text, entries in terms.items()}

    def find(self, text):
        return self._glossaries[text].find(text) if text in self._glossaries else iter(())


def main(path, valid, far=None):
    model = open_model(Path(path), (None, None), None, None, Search())
    pairs = [(pair.source, pair.target) for pair in read_pairs(CaptionFiles.find(Path(valid), LANGS), LANGS)]

    def run(texts, glossary=None):
        return Translator(model, glossary=glossary).run(map(Request, texts))

    def score(metric, results, numbers):
        return metric([results[n].translation for n in numbers], [[pairs[n][1] for n in numbers]]).score

    plain = run(source for source, _ in pairs)
    order = np.argsort([result.confidence for result in plain])
    low, rest = (score(corpus_chrf, plain, part) for part in np.split(order, [len(order) // 5]))
    print(
        f"BLEU {score(corpus_bleu, plain, order):.1f}; chrF of the least confident fifth {low:.1f}, others {rest:.1f}"
    )
    print(f"flagged: {np.mean([bool(result.flags) for result in plain]):.0%} of these")
    if far:
        print(f"flagged: {np.mean([bool(one.flags) for one in run(read_lines(Path(far)))]):.0%} of {far}")

    for name, recase in {"as typed": str, "capitals": str.upper, "title case": string.capwords}.items():
        results = run(recase(source) for source, _ in pairs[:CAPTIONS])
        outputs = [result.translation.casefold() for result in results]  # since ß is SS in capitals
        references = [target.casefold() for _, target in pairs[:CAPTIONS]]
        print(f"uncased BLEU, {name}: {corpus_bleu(outputs, [references]).score:.1f}")

    terms = dict(entry.split(":") for entry in UNUSUAL.split())
    wanted = {
        source: stems
        for (source, _), result in zip(pairs, plain, strict=True)
        if (stems := [_stem(terms[word]) for word in terms if re.search(rf"(?i)(?<!\bt-)\b{word}s?\b", source)])
        and not any(stem in _stem(result.translation) for stem in stems)
    }
    texts = [*wanted][:CAPTIONS]
    results = run(texts, Glossary([(word, term.replace("|", "")) for word, term in terms.items()], LANGS))
    used = [stem in _stem(one.translation) for text, one in zip(texts, results, strict=True) for stem in wanted[text]]
    put_in = sum("term" in result.flags for result in results)
    print(f"unusual terms: {sum(used)} of {len(used)} used; in {put_in} of {len(texts)} captions a flag")
    for text, result in [*zip(texts, results, strict=True)][::20]:
        print(text, result.translation, *result.flags, sep="\t", file=sys.stderr)

    linked = link_words(pairs, model.tokenizers)
    forms = plain_forms(linked)
    own = {pair.source: [(word, forms[other]) for word, other in map(pair.words, pair.links)] for pair in linked}
    results = run([source for source, _ in pairs[:CAPTIONS]], OwnTerms(own))
    before, after = (score(corpus_bleu, one, range(len(results))) for one in (plain, results))
    print(f"BLEU on {len(results)} captions: {before:.1f}, and {after:.1f} with the references' own terms")


def _stem(text):
    return text.partition("|")[0].lower().replace("ä", "a")


if __name__ == "__main__":
    main(*sys.argv[1:])
