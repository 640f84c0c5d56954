"""The stages that read captions without translations, and that choose subwords for them."""

import functools
import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_emmt.core.tokenizer import Tokenizer, normalize
from fairseq_emmt.errors import InputError, listed
from fairseq_emmt.formats.corpus import Corpus, binary_prefix
from fairseq_emmt.formats.files import hash_value, write_lines
from fairseq_emmt.pipeline import sizing
from fairseq_emmt.pipeline.read import Read
from fairseq_emmt.pipeline.request import UNTRANSLATED, Request
from fairseq_emmt.pipeline.run import Stage, Work
from fairseq_emmt.prepare.binarize import Vocabulary, save_token_words
from fairseq_emmt.prepare.captions import Pair, caption_fault, length_fault, read_pairs
from fairseq_emmt.prepare.corpus_writer import check_languages, write_corpus, write_split
from fairseq_emmt.prepare.duplicates import Duplicates
from fairseq_emmt.prepare.holdout import unseen
from fairseq_emmt.prepare.images import image_id
from fairseq_emmt.prepare.start import own_vocabulary, public_name
from fairseq_emmt.prepare.wrong_language import refuse_wrong_languages

logger = logging.getLogger(__name__)

_TEXTS, _LENGTHS = "texts.json", "lengths.npy"
_LOSSLESS = {"tokenizer": "lossless", "lowercase": False, "subwords": "sentencepiece"}


@dataclass(frozen=True)
class Texts:
    """Raw text by language. `real` and `valid` are pairs, line by line. `images` are those of the `captions`."""

    captions: dict[str, list[str]]
    images: dict[str, list[str | None]]
    real: dict[str, list[str]]
    valid: dict[str, list[str]]

    def training(self, lang: str) -> list[str]:
        return self.captions[lang] + self.real[lang]

    def image_ids(self, lang: str) -> list[str | None]:
        return [image and image_id(image) for image in self.images[lang]]


@dataclass(frozen=True)
class ReadCaptions(Stage):
    """Its result is as that of `read`, which has the real pairs, and has a `hash` of all that is trained on."""

    name, doing = "captions", "to read"
    read: Read | None

    def texts(self, work: Work) -> Texts:
        return _load(work.folder(self) / _TEXTS)

    def content(self, work: Work) -> str:
        return work.result(self)["hash"]

    def inputs(self, work: Work) -> Any:
        return [self.request.hashes, self.request.langs, self.request.columns, self.read and work.key(self.read)]

    def make(self, folder: Path, work: Work) -> Any:
        check_languages(langs := self.request.langs)
        real, valid = self.pairs("train", work), self.pairs("valid", work)
        texts = Texts({}, {}, *(_by_language(pairs, langs) for pairs in (real, valid)))
        left_out = Counter[str](work.result(self.read)["left_out"] if self.read else {})
        for split, lang in zip(UNTRANSLATED, langs, strict=True):
            captions = self._captions(split, lang, left_out) if split in self.request.files else []
            known = (_in_language(pairs, lang == langs[1]) for pairs in (real, valid))
            new = unseen(captions, *known) if captions else []
            left_out["held out or trained on already"] += len(captions) - len(new)
            texts.captions[lang], texts.images[lang] = [one.source for one in new], [one.image for one in new]
        write_lines(folder / _TEXTS, [json.dumps(vars(texts))])
        content = hash_value([texts.captions, texts.images, texts.real])
        return {"left_out": left_out, "overlap": _overlap(texts), "hash": content}

    def pairs(self, split: str, work: Work) -> list[Pair]:
        request, langs = self.request, self.request.langs
        if self.read:
            corpus = self.read.corpus(work)
            sides = [map(Tokenizer.of(corpus, lang).detokenize, corpus.sentences(split, lang)) for lang in langs]
            return [Pair(0, *row) for row in zip(*sides, corpus.images(split), strict=True)]
        if (files := request.files.get(split)) is None:
            return []
        pairs = read_pairs(files, langs, request.columns or None)
        for pair in pairs:
            if cause := length_fault(pair.source, None) or length_fault(pair.target, None):
                raise InputError.at(files.source, pair.line, f"{cause}; mend it, or remove the pair")
        refuse_wrong_languages(pairs, langs, [files.source, files.target])
        return [pair._replace(source=normalize(pair.source), target=normalize(pair.target)) for pair in pairs]

    def _captions(self, split: str, lang: str, left_out: Counter[str]) -> list[Pair]:
        """An unfit one is only counted, since one table may have both languages, with a blank where one is missing."""
        files = self.request.files[split]
        rows = read_pairs(files, [lang, lang], self.request.columns or None)
        fit = [row._replace(source=normalize(row.source)) for row in rows if not caption_fault(row.source)]
        if not fit:
            raise InputError(f"{files.source}: no captions in {lang}")
        if unfit := [row.line for row in rows if row.source and caption_fault(row.source)]:
            logger.warning(f"{files.source}: left out {len(unfit):,} empty or over-long captions, at {listed(unfit)}")
            left_out["empty or over-long"] += len(unfit)
        refuse_wrong_languages(fit, [lang, lang], [files.source] * 2)
        return fit


@dataclass(frozen=True)
class ChooseSubwords(Read):
    """A corpus with the held-out pairs alone, and the subwords of the starting model or else of all training text."""

    name = "subwords"
    captions: ReadCaptions

    def vocabulary(self, work: Work) -> Vocabulary:
        from fairseq_emmt.core.checkpoint import Side

        sides = [Side.of(self.corpus(work), lang) for lang in self.request.langs]
        return Vocabulary((side.tokenizer for side in sides), sides[0].dictionary())

    def lengths(self, work: Work, lang: str) -> np.ndarray:
        """(captions + real pairs,): the tokens of each training text in one language."""
        return np.load(work.folder(self) / f"{lang}.{_LENGTHS}")

    def inputs(self, work: Work) -> Any:
        return [work.key(self.captions), *self.start()]

    def make(self, folder: Path, work: Work) -> None:
        langs, texts = self.request.langs, self.captions.texts(work)
        training = {lang: texts.training(lang) for lang in langs}
        subwords = sizing.subwords_of_captions([text for own in training.values() for text in own])
        vocabulary = choose_vocabulary(self.request, training, subwords)
        for lang, tokenizer in vocabulary.tokenizers.items():
            np.save(folder / f"{lang}.{_LENGTHS}", [len(tokenizer.encode(text)) + 1 for text in training[lang]])
        write_pairs(folder, langs, vocabulary, valid=list(zip(*(texts.valid[lang] for lang in langs), strict=True)))


def choose_vocabulary(request: Request, training: Mapping[str, Sequence[str]], subwords: str) -> Vocabulary:
    """The starting model's, or else `subwords` are learnt from each language's `training` text."""
    pretrained, langs = request.pretrained, request.langs
    if pretrained is None:
        return Vocabulary.learn(dict.fromkeys(langs, _LOSSLESS), training, subwords)
    from fairseq_emmt.pretrained.public import PublicModel

    own = own_vocabulary(pretrained, langs)
    return own or Vocabulary.of_public(PublicModel(public_name(pretrained, langs)), training)


def write_pairs(root: Path, langs: Sequence[str], vocabulary: Vocabulary, **splits: Sequence[Sequence[str]]) -> Corpus:
    """A corpus of raw pairs that need no checking, in subwords that are given."""
    source, target = (vocabulary.tokenizers[lang] for lang in langs)

    def write(folder: Path, split: str) -> dict[str, int]:
        pairs = [Pair(0, source.tokenize(one), target.tokenize(other), None) for one, other in splits[split]]
        words, _ = (
            vocabulary.binarize(lang, sentences, folder / "bin" / binary_prefix(split, langs, lang))
            for lang, sentences in _by_language(pairs, langs).items()
        )
        save_token_words(folder / "bin", split, words)
        return write_split(folder, split, langs, pairs)

    def fill(folder: Path) -> dict[str, Any]:
        vocabulary.save(folder / "bin")
        languages = {one.lang: one.settings for one in (source, target)}
        return {"languages": languages, "splits": {split: write(folder, split) for split in splits if splits[split]}}

    return write_corpus(root, langs, {"settings": {}, "inputs": {}}, fill, overwrite=True)


@functools.lru_cache(maxsize=1)
def _load(path: Path) -> Texts:
    return Texts(**json.loads(path.read_bytes()))


def _by_language(pairs: Sequence[Pair], langs: Sequence[str]) -> dict[str, list[str]]:
    return {langs[0]: [pair.source for pair in pairs], langs[1]: [pair.target for pair in pairs]}


def _in_language(pairs: list[Pair], target: bool) -> list[Pair]:
    """With that side as their source, as captions have it."""
    return [pair._replace(source=pair.target) for pair in pairs] if target else pairs


def _overlap(texts: Texts) -> int:
    repeated = set[int]()
    for lang, sentences in texts.valid.items():
        trained = Duplicates(texts.training(lang) if sentences else ())
        repeated.update(line for line, text in enumerate(sentences) if next(trained.of(text), None) is not None)
    return len(repeated)
