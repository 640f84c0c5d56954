"""What counts as a word of a corpus's text. Stored entities number these words, so the rules may never change."""

from collections.abc import Iterable

import regex

TOKENIZERS = ("lossless", "moses", "none")
# A character of a script that sets no space between words.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]"

# Japanese has no spaces, so its words end where the script changes. Each Han character stands alone.
_LETTER = r"[[\p{L}\p{N}]--[\p{Han}\p{Hiragana}\p{Katakana}ーｰ]]"
_MARK = r"[\p{M}\u200c\u200d]"
_RUN = rf"{_LETTER}[{_LETTER}{_MARK}]*"
_KANA = rf"\p{{Hiragana}}[\p{{Hiragana}}ー{_MARK}]*|\p{{Katakana}}[\p{{Katakana}}ーｰﾞﾟ{_MARK}]*"
_CLITIC = r"(?<=\S)['’](?i:s|t|re|ve|ll|d|m)(?![\p{L}\p{N}\p{M}])"
_INSIDE = r"(?:-|(?<=\d)[.,:](?=\d))"  # t-shirt, 3.5 and 10:30

_ATOM = regex.compile(rf"{_RUN}|{_KANA}|.", regex.V1)
_WORD = regex.compile(rf"<unk>|{_CLITIC}|{_RUN}(?:{_INSIDE}{_RUN})*|{_KANA}|\X", regex.V1)


def is_tokenized(tokenizer: str) -> bool:
    """Whether text that is stored so has spaces around its punctuation."""
    return tokenizer in ("moses", "pretokenized")


def looks_tokenized(sentences: Iterable[str]) -> bool:
    """Whether most of the final full stops stand alone."""
    stopped = [line for line in map(str.rstrip, sentences) if line.endswith((".", "。"))]
    return 2 * sum(line[-2:-1] == " " for line in stopped) > len(stopped)


def split_words(sentence: str, tokenizer: str) -> list[str]:
    """Spaces part words. In lossless text, a word and the punctuation that touches it are two words as well."""
    chunks = sentence.split()
    if tokenizer != "lossless":
        return chunks
    return [word for chunk in chunks for word in ([chunk] if _is_plain(chunk) else _WORD.findall(chunk))]


def word_spans(sentence: str, tokenizer: str) -> list[tuple[int, int]]:
    """Where each word starts and ends, in characters."""
    spans, end = [], 0
    for word in split_words(sentence, tokenizer):
        start = sentence.index(word, end)
        spans.append((start, end := start + len(word)))
    return spans


def mark_atoms(sentence: str, mark: str) -> str:
    """Put `mark` wherever a lossless word could end. Subwords that never span a mark keep to one word in any text."""
    return " ".join(chunk if _is_plain(chunk) else mark.join(_ATOM.findall(chunk)) for chunk in sentence.split())


def _is_plain(chunk: str) -> bool:
    return chunk.isascii() and chunk.isalnum()
