"""The one way in which BLEU is set up, and the choice of its tokeniser."""

from collections.abc import Sequence

import regex
from sacrebleu.metrics import BLEU

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus, base_language
from fairseq_emmt.formats.text import squeeze
from fairseq_emmt.formats.words import looks_tokenized

# The first three are sacrebleu's own choices. The other languages have no spaces between their words either.
_BLEU_LANGUAGES = {
    "zh": ("zh", "zho", "cmn", "yue"),
    "ja-mecab": ("ja", "jpn"),
    "ko-mecab": ("ko", "kor"),
    "char": ("th", "tha", "lo", "lao", "km", "khm", "my", "mya"),
}
_SCRIPTS = {"ja": r"[\p{Hiragana}\p{Katakana}]", "zh": r"\p{Han}", "ko": r"\p{Hangul}", "th": r"\p{Line_Break=SA}"}


def bleu_tokenizer(lang: str, tokenized: bool) -> str:
    """sacrebleu's tokeniser for scoring, validation and export: none for tokenised text, or else the language's."""
    own = (name for name, langs in _BLEU_LANGUAGES.items() if base_language(lang) in langs)
    return "none" if tokenized else next(own, "13a")


def guess_bleu_tokenizer(lang: str, references: Sequence[str]) -> str:
    """The same rule for a file outside a corpus, where `lang` may be no more than the `txt` of its name.

    A script that most lines use names the language.
    """
    if bleu_tokenizer(lang, False) == "13a":
        uses = {name: sum(bool(regex.search(script, line)) for line in references) for name, script in _SCRIPTS.items()}
        lang = next((name for name, lines in uses.items() if 2 * lines > len(references)), lang)
    return bleu_tokenizer(lang, looks_tokenized(references))


def corpus_bleu_tokenizer(corpus: Corpus, lang: str) -> str:
    return bleu_tokenizer(lang, corpus.is_tokenized(lang))


def bleu_metric(tokenizer: str) -> BLEU:
    """Unsmoothed, as Multi30K is scored, and with no complaint about tokenised text."""
    try:
        return BLEU(tokenize=tokenizer, smooth_method="none", force=True)
    except RuntimeError as error:  # the Japanese and Korean tokenisers are extras of sacrebleu
        raise InputError(f"BLEU's tokeniser {tokenizer}: {squeeze(str(error))}") from None
