"""Teaching a model to copy a few symbols, which then stand in for the numbers and names that it never saw."""

import itertools
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from fairseq.data import ConcatDataset, LanguagePairDataset, ListDataset

from fairseq_emmt.core.pairs import layout
from fairseq_emmt.core.seeds import generator
from fairseq_emmt.core.task import Part
from fairseq_emmt.core.tokenizer import STAND_INS, Tokenizer
from fairseq_emmt.errors import InputError

_SAMPLE = 20_000  # pairs from which to learn which words translate each other
_SHARE, _MOST = 0.3, 4000  # of the training pairs that get a twin with stand-ins
_SURE = 0.5  # Dice's coefficient of two such words
_COMMON = 0.1  # a word in a larger share of the sentences is grammar, for which no name could stand


class StandIns(Part):
    """Adds pairs in which a word and its translation are both replaced, or joined, by one stand-in."""

    def check(self, args: Namespace, decoded: Sequence[str]) -> None:
        if getattr(self.cfg, "fusion", "") or hasattr(self.cfg, "system") or "<0x01>" not in self.task.tgt_dict:
            raise InputError("--stand-ins needs --task emmt_multitask, and the default subwords of `emmt prepare`")

    def start_training(self, args: Namespace) -> None:
        args.emmt["data"]["stand_ins"] = True

    def dataset(self, split: str, pairs: LanguagePairDataset, dataset: Any) -> Any:
        if not self.task.trains_on(split):
            return dataset
        corpus, rng = self.task.corpus, generator("stand-ins", self.cfg.seed)
        tokenizers = [Tokenizer.of(corpus, lang) for lang in self.task.languages]
        texts = list(zip(*(corpus.sentences(split, lang) for lang in self.task.languages), strict=True))
        sample = [texts[line] for line in rng.permutation(len(texts))[:_SAMPLE]]
        twins = list(itertools.islice(with_stand_ins(sample, tokenizers, rng), min(int(_SHARE * len(texts)), _MOST)))
        if not twins:
            return dataset
        sides = []
        for side, (own, words) in enumerate([(dataset.src, dataset.src_dict), (dataset.tgt, dataset.tgt_dict)]):
            pieces = (tokenizers[side].segment(twin[side]).pieces for twin in twins)
            rows = [torch.tensor([*map(words.index, sentence), words.eos()]) for sentence in pieces]
            joined = ConcatDataset([own, ListDataset(rows, np.array([len(row) for row in rows]))])
            sides += [joined, joined.sizes, words]
        return LanguagePairDataset(*sides, **layout(dataset))


def with_stand_ins(
    pairs: Sequence[tuple[str, ...]], tokenizers: Sequence[Tokenizer], rng: np.random.Generator
) -> Iterator[list[str]]:
    """Each pair that has words which surely translate each other, with up to three of those marked."""
    once = [
        [_single_words(text, tokenizer) for text, tokenizer in zip(pair, tokenizers, strict=True)] for pair in pairs
    ]
    sources, targets = (Counter(word for pair in once for word in pair[side]) for side in (0, 1))
    together = Counter(link for source, target in once for link in itertools.product(source, target))

    def sureness(link: tuple[str, str]) -> float:
        if link[0] == link[1]:
            return 2.0
        rare_enough = sources[link[0]] < _COMMON * len(pairs) and together[link] > 1
        return rare_enough * 2 * together[link] / (sources[link[0]] + targets[link[1]])

    for pair, (source, target) in zip(pairs, once, strict=True):
        best = {max(((s, t) for t in target), key=sureness, default=None) for s in source}
        best &= {max(((s, t) for s in source), key=sureness, default=None) for t in target}
        links = sorted(link for link in best if link and sureness(link) >= _SURE)
        chosen = rng.permutation(len(links))[: rng.integers(1, 4)]
        forms = rng.choice(["{mark}", "{mark}", "{word} {mark}", "{mark} {word}"], len(chosen))
        marks = [STAND_INS[n] for n in rng.permutation(len(STAND_INS))]
        twin = []
        for side, (text, spans) in enumerate(zip(pair, (source, target), strict=True)):
            edits = [(spans[links[n][side]], form, mark) for n, form, mark in zip(chosen, forms, marks, strict=False)]
            for (start, end), form, mark in sorted(edits, reverse=True):
                text = text[:start] + form.format(word=text[start:end], mark=mark) + text[end:]
            twin.append(text)
        if links:
            yield twin


def _single_words(text: str, tokenizer: Tokenizer) -> dict[str, tuple[int, int]]:
    """Where each word of letters or digits stands, if it does so only once."""
    spans = [(text[start:end].lower(), (start, end)) for start, end in tokenizer.word_spans(text)]
    counts = Counter(word for word, _ in spans)
    return {
        word: span
        for word, span in spans
        if counts[word] == 1 and word.isalnum() and not (word.isalpha() and len(word) < 3)
    }
