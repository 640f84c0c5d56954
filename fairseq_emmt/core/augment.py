"""Further training pairs, made of the real ones, that teach a model what users will ask of it."""

import itertools
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import regex
import torch
from fairseq.data import ConcatDataset, LanguagePairDataset, ListDataset

from fairseq_emmt.core.pairs import generator, layout
from fairseq_emmt.core.task import Part
from fairseq_emmt.core.tokenizer import PLACEHOLDERS, Tokenizer
from fairseq_emmt.core.word_links import LinkedPair, Place, link_words
from fairseq_emmt.errors import InputError

_SAMPLE = 20_000  # pairs from which the further ones are made
_MOST = 4000  # of one kind
_GRAMMAR = 0.03  # a word in a larger share of the pairs, such as "with", often begins a phrase
_WORD = regex.compile(r"\w+")
_STOP = regex.compile(r"\s*\p{Sentence_Terminal}+$")

Pairs = Iterator[tuple[str, str]]
Random = np.random.Generator


def with_placeholders(pairs: Sequence[LinkedPair], rng: Random) -> Pairs:
    """Up to three words and their translations are both replaced, or joined, by a placeholder."""
    for pair in (pair for pair in pairs if pair.links):
        links = [pair.links[n] for n in rng.permutation(len(pair.links))[: rng.integers(1, 4)]]
        forms = rng.choice(["{mark}", "{mark}", "{word} {mark}", "{mark} {word}"], len(links))
        marks = [PLACEHOLDERS[n] for n in rng.permutation(len(PLACEHOLDERS))]
        edits: tuple[list, list] = [], []
        for link, form, mark in zip(links, forms, marks, strict=False):
            for own, place, word in zip(edits, link, pair.words(link), strict=True):
                own.append((place, form.format(word=word, mark=mark)))
        yield _replace(pair.source, edits[0]), _replace(pair.target, edits[1])


def with_terms(pairs: Sequence[LinkedPair], rng: Random) -> Pairs:
    """A source word gives way to its translation's plain form, as a glossary has it, which the target inflects."""
    lexicon, plain = _lexicon(pairs), plain_forms(pairs)
    for pair in (pair for pair in pairs if pair.links):
        edits = []
        for link in (pair.links[n] for n in rng.permutation(len(pair.links))[: rng.integers(1, 3)]):
            word, translation = pair.words(link)
            singular = lexicon.get(word.lower().removesuffix("s")) if word.endswith("s") else None
            edits.append((link[0], f"{plain[singular]}s" if singular else plain[translation]))
        yield _replace(pair.source, edits), pair.target


def single_words(pairs: Sequence[LinkedPair], rng: Random) -> Pairs:
    plain = plain_forms(pairs)
    for word, translation in _lexicon(pairs).items():
        yield (word, plain[translation]) if rng.random() < 0.5 else (word.capitalize(), plain[translation].capitalize())


def phrases(pairs: Sequence[LinkedPair], rng: Random) -> Pairs:
    """Two neighbouring words and their neighbouring translations, such as a colour and a garment."""
    for pair in pairs:
        for first, second in itertools.pairwise(pair.links):
            left, right = sorted([first[1], second[1]])
            if second[0][0] - first[0][1] <= 1 and right[0] - left[1] <= 1:
                yield pair.source[first[0][0] : second[0][1]], pair.target[left[0] : right[1]]


def titles(pairs: Sequence[LinkedPair], rng: Random) -> Pairs:
    """The beginnings of both sides, up to two words that translate each other and that end a phrase."""
    counts = Counter(word for pair in pairs for word in set(_WORD.findall(f"{pair.source} {pair.target}")))
    for pair in pairs:
        for source, target in (pair.links[n] for n in rng.permutation(len(pair.links))):
            parts = pair.source[: source[1]], pair.target[: target[1]]
            following = (_WORD.findall(text, len(part))[:1] for text, part in zip(pair[:2], parts, strict=True))
            ends = all(counts[word] > _GRAMMAR * len(pairs) for words in following for word in words)
            even = abs(len(parts[0]) / len(pair.source) - len(parts[1]) / len(pair.target)) < 0.1
            if ends and even and all((one <= source) == (other <= target) for one, other in pair.links):
                yield parts
                break


def in_other_forms(pairs: Sequence[LinkedPair], rng: Random) -> Pairs:
    """Without the full stop, and now and then in another case."""
    for source, target, _ in pairs:
        if rng.random() < 0.75 and _STOP.search(source):
            source, target = _STOP.sub("", source), _STOP.sub("", target)
        case = rng.choice(["plain", "lower", "title", "upper"], p=[0.55, 0.25, 0.1, 0.1])
        if case == "upper":
            yield source.upper(), target.upper()
        else:
            yield {"lower": source.lower(), "title": source.title()}.get(case, source), target


class Augment(Part):
    """Teaches titles, single words, other cases and a glossary's terms."""

    name = "augment"
    shares = {
        in_other_forms: 0.1,
        titles: 0.15,
        single_words: 0.25,
        phrases: 0.25,
        with_terms: 0.15,
    }  # of the real pairs

    def check(self, args: Namespace, decoded: Sequence[str]) -> None:
        if getattr(self.cfg, "fusion", "") or hasattr(self.cfg, "system"):
            raise InputError(f"--{self.name.replace('_', '-')} needs --task emmt_multitask")

    def start_training(self, args: Namespace) -> None:
        args.emmt["data"][self.name] = True

    def dataset(self, split: str, pairs: LanguagePairDataset, dataset: Any) -> Any:
        if not self.task.trains_on(split):
            return dataset
        corpus, rng = self.task.corpus, generator(self.name, self.cfg.seed)
        tokenizers = [Tokenizer.of(corpus, lang) for lang in self.task.languages]
        texts = list(zip(*(corpus.sentences(split, lang) for lang in self.task.languages), strict=True))
        linked = link_words([texts[line] for line in rng.permutation(len(texts))[:_SAMPLE]], tokenizers)
        dictionaries, rows = (dataset.src_dict, dataset.tgt_dict), []
        longest = max(dataset.src_sizes.max(), dataset.tgt_sizes.max())
        for kind, share in self.shares.items():
            if kind is phrases and "pretrained" in tokenizers[0].settings:
                continue  # cut from sentences, they have endings that a public model knows to be wrong in a title
            made = kind([linked[n] for n in rng.permutation(len(linked))], rng)
            for pair in itertools.islice(made, min(int(share * len(texts)), _MOST)):
                sides = zip(pair, tokenizers, dictionaries, strict=True)
                ids = [[*map(words.index, one.segment(text).pieces), words.eos()] for text, one, words in sides]
                # Capitals take many more pieces, and no pair may outgrow a batch.
                if max(map(len, ids)) <= longest and not any(dataset.src_dict.unk() in own for own in ids):
                    rows.append([*map(torch.tensor, ids)])
        if not rows:
            return dataset
        arguments = []
        for own, more, words in zip((dataset.src, dataset.tgt), zip(*rows, strict=True), dictionaries, strict=True):
            joined = ConcatDataset([own, ListDataset(more, np.array([len(row) for row in more]))])
            arguments += [joined, joined.sizes, words]
        return LanguagePairDataset(*arguments, **layout(dataset))


class Placeholders(Augment):
    """Teaches a model to copy a few symbols, which then stand for the numbers and names that it never saw."""

    name = "stand_ins"
    shares = {with_placeholders: 0.3}

    def check(self, args: Namespace, decoded: Sequence[str]) -> None:
        super().check(args, decoded)
        if "<0x01>" not in self.task.tgt_dict:
            raise InputError("--stand-ins needs the default subwords of `emmt prepare`")


def _replace(text: str, edits: Iterable[tuple[Place, str]]) -> str:
    for (start, end), new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _lexicon(pairs: Sequence[LinkedPair]) -> dict[str, str]:
    """Each source word's commonest translation, the commonest words first."""
    counts = Counter((word.lower(), other) for pair in pairs for word, other in map(pair.words, pair.links))
    lexicon: dict[str, str] = {}
    for (word, translation), _ in counts.most_common():
        lexicon.setdefault(word, translation)
    return lexicon


def plain_forms(pairs: Sequence[LinkedPair]) -> dict[str, str]:
    """Each linked target word without its ending, if what is left mostly stands beside the same source word."""
    linked = sorted({(word.lower(), other) for pair in pairs for word, other in map(pair.words, pair.links)})
    shorter = {other[:-cut] for _, other in linked for cut in (1, 2) if len(other) > cut + 2}
    alone, beside = Counter[str](), Counter[tuple[str, str]]()
    for source, target, _ in pairs:
        alone.update(found := shorter.intersection(_WORD.findall(target)))
        beside.update(itertools.product(set(_WORD.findall(source.lower())), found))
    plain = {other: other for _, other in linked}
    for cut in (1, 2):
        plain |= {other: other[:-cut] for word, other in linked if 2 * beside[word, other[:-cut]] > alone[other[:-cut]]}
    return plain
