"""Between text as people write it and the form in which a corpus stores its source language."""

import re
from collections import Counter
from functools import cached_property
from typing import Any

import regex

from fairseq_emmt.core.bleu import corpus_bleu_tokenizer
from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.text import squeeze, unescape
from fairseq_emmt.formats.words import UNSPACED

# An escape, or a full stop that stands alone: people type neither.
_TOKENIZED = re.compile(r"&(?:amp|apos|quot|lt|gt|#124|#91|#93);| \.$")
# In many scripts a vowel is a combining mark. Where a script has no spaces, each character stands for a word.
_BARE_WORD = regex.compile(rf"{UNSPACED}\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}]+", regex.V1)


class Words:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus, self.lang = corpus, corpus.source_lang
        self._language = corpus.language(self.lang)
        self.tokenized = corpus.is_tokenized(self.lang)

    @cached_property
    def _captions(self) -> list[list[str]]:
        return self._corpus.words("train", self.lang)

    @cached_property
    def vocabulary(self) -> frozenset[str]:
        return frozenset(word for caption in self._captions for word in caption)

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Each word in lower case, with the way in which it is most often written inside a caption."""
        counts = Counter(word for caption in self._captions for word in caption[1:])
        return {word.lower(): word for word, _ in reversed(counts.most_common())}

    @cached_property
    def capitalized(self) -> bool:
        """Whether most captions open with a capital."""
        return 2 * sum(caption[0][0].isupper() for caption in self._captions if caption) > len(self._captions)

    @cached_property
    def _style(self) -> tuple[bool, bool]:
        """Whether words are lowercased and escaped. Of text that came tokenised, only the text can tell."""
        if self._language["tokenizer"] != "pretokenized":
            return self._language["lowercase"], self.tokenized
        known = " ".join(self.vocabulary)
        return known == known.lower(), known != unescape(known) or not re.search("['\"&]", known)

    @cached_property
    def _moses(self) -> Tokenizer:
        return Tokenizer(self.lang, {"tokenizer": "moses", "lowercase": self._style[0], "subwords": "none"})

    def tokenize(self, text: str) -> str:
        """The stored form of what a person typed. Text that is in that form already stays as it is."""
        if not self.tokenized:
            return Tokenizer(self.lang, self._language).tokenize(text)
        lowercase, escaped = self._style
        text = squeeze(text.lower() if lowercase else text)
        if self._language["tokenizer"] == "moses" and not _TOKENIZED.search(text):
            return self._moses.tokenize(text)
        # Someone who edits a tokenised caption may still type "dog's" or "park." into it.
        words = text.split()
        for position, word in enumerate(words):
            if re.search(r"\w\.$", word) and position == len(words) - 1 or self._is_raw(word):
                words[position] = self._moses.tokenize(word) if escaped else unescape(self._moses.tokenize(word))
        return squeeze(" ".join(words))

    def _is_raw(self, word: str) -> bool:
        plain = word.removesuffix(".").isalnum() or unescape(word) != word
        return not plain and word not in self.vocabulary

    def readable(self, text: str) -> str:
        """The stored form as a person would write it."""
        return self._moses.detokenize(text) if self.tokenized else text

    def restyled(self, text: str, theirs: str, ours: str) -> str:
        """A paraphrase of the caption `theirs`, with the spacing and capitals that the corpus gives it in `ours`.

        A table from a corpus that was tokenised or lowercased has lost them.
        """
        if not self.tokenized and (len(theirs.split()) > len(ours.split()) or ours == unescape(theirs) != theirs):
            text = self._moses.detokenize(text)
        if theirs.islower() and text.islower() and not ours.islower():
            spellings = self.spellings | {word.lower(): word for word in self._corpus.split_words(ours)[1:]}
            for start, end in reversed(self._corpus.word_spans(text)):
                text = text[:start] + spellings.get(text[start:end], text[start:end]) + text[end:]
            text = text[0].upper() + text[1:] if ours[0].isupper() else text
        return text

    def same(self, one: str, other: str) -> bool:
        """Moses does not always come back to its own spacing, so in tokenised text only the letters count."""
        return bare_words(one) == bare_words(other) if self.tokenized else one == other

    def split(self, text: str, nlp: Any) -> list[str]:
        """The words for spaCy's pipeline `nlp` to tag: the corpus's own, unless only spaCy can find them."""
        spaced = self._language["tokenizer"] == "lossless" and corpus_bleu_tokenizer(self._corpus, self.lang) == "13a"
        return self._corpus.split_words(text) if self.tokenized or spaced else [t.text for t in nlp.make_doc(text)]


def bare_words(text: str) -> list[str]:
    """Lowercased, with no punctuation, and so the same for a sentence before and after tokenising."""
    text = unescape(text.replace("&amp; amp ;", "&").replace("&amp;", "&")).lower()
    return re.findall("[a-z0-9]+", text) if text.isascii() else _BARE_WORD.findall(text)
