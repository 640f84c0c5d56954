"""Classes of source words, to mask or to score apart."""

import re
import string
from dataclasses import dataclass

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus, base_language
from fairseq_emmt.formats.entities import EntitySet

# The two probes of Li et al. (2022).
_LISTS = {
    "colour": "black blue brown dark gold golden gray green grey orange pink purple red silver tan white yellow",
    "character": "boy girl man men people woman",
}


@dataclass(frozen=True)
class WordClass:
    """`entity`, `colour`, `character`, or `prefix:K`, which stands for every word after the first K."""

    corpus: Corpus
    name: str
    entities: EntitySet | None = None

    @classmethod
    def open(cls, corpus: Corpus, name: str = "entity", entities: str | None = None) -> "WordClass":
        name = name.strip().lower().replace("color", "colour")
        if name == "entity":
            return cls(corpus, name, EntitySet.open(corpus, entities))
        if name not in _LISTS and not re.fullmatch(r"prefix:\d{1,4}", name):
            raise InputError(f"--words must be entity, colour, character or prefix:K, not {name!r}")
        if name in _LISTS and base_language(corpus.source_lang) != "en":
            raise InputError(f"the {name} words are English, and the source of {corpus.root} is {corpus.source_lang}")
        if entities is not None:
            raise InputError(f"--entities does not go with --words {name}")
        return cls(corpus, name)

    def covers(self, split: str) -> bool:
        return self.entities is None or split in self.entities.meta["splits"]

    def positions(self, split: str) -> list[frozenset[int]]:
        """The class's words in each caption. Entity words count whether or not their phrase has a box."""
        if self.entities is not None:
            captions = self.entities.read(split)
            return [frozenset(word for phrase in caption.phrases for word in phrase.words) for caption in captions]
        sentences = self.corpus.words(split, self.corpus.source_lang)
        if self.name not in _LISTS:
            return [frozenset(range(int(self.name.partition(":")[2]), len(words))) for words in sentences]
        listed = set(_LISTS[self.name].split())
        return [
            frozenset(n for n, word in enumerate(words) if word.lower().strip(string.punctuation) in listed)
            for words in sentences
        ]
