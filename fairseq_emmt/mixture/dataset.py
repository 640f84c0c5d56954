"""The training sets of the paraphrase method, made of a split's pairs and its paraphrases.

Paraphrases become token ids on loading, so a set stays valid when the subwords change.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from fairseq.data import ConcatDataset, FairseqDataset, LanguagePairDataset
from fairseq.data.data_utils import collate_tokens

from fairseq_emmt.core.pairs import layout
from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.formats.corpus import END_OF_SENTENCE, Corpus
from fairseq_emmt.formats.paraphrases import AUTHORS, OPERATIONS, ParaphraseSet


class AugmentedPairs(LanguagePairDataset):
    """The N pairs, followed by N more for each of `paraphrases`, with the same translations."""

    def __init__(self, pairs: LanguagePairDataset, paraphrases: Sequence[Any]) -> None:
        sources, targets = ConcatDataset([pairs.src, *paraphrases]), ConcatDataset([pairs.tgt] * (1 + len(paraphrases)))
        super().__init__(
            sources, sources.sizes, pairs.src_dict, targets, targets.sizes, pairs.tgt_dict, **layout(pairs)
        )


class MultiSourcePairs(AugmentedPairs):
    """Each translation twice: from copies of its original, as in testing, and from the original with its paraphrases.

    A batch's `src_tokens` is (batch, sources, time), and its `src_lengths` (batch, sources).
    """

    def __init__(self, pairs: LanguagePairDataset, paraphrases: Sequence[Any]) -> None:
        super().__init__(pairs, [pairs.src])
        self.sources, self.captions = [pairs.src, *paraphrases], len(pairs)
        self.src_sizes = np.append(pairs.src_sizes, np.max([source.sizes for source in self.sources], axis=0))

    def collater(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = super().collater(samples)
        if batch:
            rows = []
            for index in batch["id"].tolist():
                mixed, line = divmod(index, self.captions)
                rows += [source[line] for source in self.sources] if mixed else [self.src[line]] * len(self.sources)
            tokens = collate_tokens(rows, self.src_dict.pad(), left_pad=self.left_pad_source)
            batch["net_input"]["src_tokens"] = tokens.unflatten(0, (-1, len(self.sources)))
            batch["net_input"]["src_lengths"] = torch.tensor([len(row) for row in rows]).view(len(samples), -1)
        return batch


class ParaphraserPairs(LanguagePairDataset):
    """From the original to its paraphrase, for these `lines` only, which keep their numbers."""

    def __init__(self, pairs: LanguagePairDataset, paraphrases: Any, lines: np.ndarray) -> None:
        words = pairs.src_dict
        super().__init__(pairs.src, pairs.src_sizes, words, paraphrases, paraphrases.sizes, words, **layout(pairs))
        self.lines = lines

    def ordered_indices(self) -> np.ndarray:
        indices = super().ordered_indices()
        return indices[np.isin(indices, self.lines)]


class ParaphraseTokens(FairseqDataset):
    """One operation's sentences in line order, each (tokens,) and ending in `</s>`.

    `authors` is (captions,): person, rule, model, or "" where the original stands in for a missing paraphrase.
    """

    def __init__(self, sentences: Sequence[Sequence[int]], authors: Sequence[str]) -> None:
        self.sizes = np.array([len(sentence) for sentence in sentences])
        self.authors = np.array(authors)
        self._ends = np.cumsum(self.sizes)
        self._ids = np.fromiter(itertools.chain.from_iterable(sentences), np.int32)

    def written(self, authors: Sequence[str] = AUTHORS) -> np.ndarray:
        """The lines, from 0, that have a paraphrase by one of `authors`."""
        return np.flatnonzero(np.isin(self.authors, authors))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> torch.Tensor:
        end = self._ends[index]
        return torch.from_numpy(self._ids[end - self.sizes[index] : end]).long()

    def size(self, index: int) -> int:
        return self.sizes[index]

    num_tokens = size


def load_paraphrase_tokens(
    paraphrases: ParaphraseSet, split: str, dictionary: Any, originals: Any
) -> dict[str, ParaphraseTokens]:
    """Each operation's sentences. `dictionary` is the source language's, and `originals` its binarised split."""
    entries = paraphrases.read(split)
    rows = [originals[line].tolist() for line in range(len(entries))]
    encode = _encoder(paraphrases.corpus, split, dictionary, rows)
    datasets = {}
    for operation in OPERATIONS:
        found = [entry.paraphrases.get(operation) for entry in entries]
        sentences = [
            row if new is None else [*encode(new.text), dictionary.eos()] for new, row in zip(found, rows, strict=True)
        ]
        datasets[operation] = ParaphraseTokens(sentences, [new.by if new else "" for new in found])
    return datasets


def _encoder(corpus: Corpus, split: str, dictionary: Any, rows: list[list[int]]) -> Callable[[str], list[int]]:
    tokenizer = Tokenizer.of(corpus, corpus.source_lang)
    if not tokenizer.lacks_model:
        return lambda text: [dictionary.index(piece) for piece in tokenizer.segment(text).pieces]

    # Adopted binaries come without their subword model, so a word is split as they split it.
    known: dict[str, list[int]] = {}
    numbers = iter(corpus.token_words(split).tolist())
    for sentence, row in zip(corpus.sentences(split, corpus.source_lang), rows, strict=True):
        words = sentence.split()
        for number, pairs in itertools.groupby(zip(row, numbers, strict=False), lambda pair: pair[1]):
            if number != END_OF_SENTENCE and number < len(words):
                known.setdefault(words[number], [token for token, _ in pairs])
    marks = tokenizer.settings["subwords"]
    split_word = functools.cache(lambda word: known.get(word) or _longest_pieces(word, marks, dictionary))
    return lambda text: [token for word in text.split() for token in split_word(word)]


def _longest_pieces(word: str, marks: str, dictionary: Any) -> list[int]:
    rest, joiner = (f"▁{word}", "") if marks == "sentencepiece" else (word, "@@")
    ids = []
    while rest:
        pieces = ((end, rest[:end] + joiner * (end < len(rest))) for end in range(len(rest), 0, -1))
        end, piece = next(((end, piece) for end, piece in pieces if piece in dictionary), (1, dictionary.unk_word))
        ids.append(dictionary.index(piece))
        rest = rest[end:]
    return ids
