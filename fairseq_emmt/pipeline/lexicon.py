"""The stage that links the two languages' captions, tests the links, and learns the lexicon from them."""

import functools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.pipeline.captions import ReadCaptions
from fairseq_emmt.pipeline.photos import MatchPhotos
from fairseq_emmt.pipeline.request import UNTRANSLATED
from fairseq_emmt.pipeline.run import Stage, Work
from fairseq_emmt.pivot.evidence import MIN_LINKS, measure_signal
from fairseq_emmt.pivot.lexicon import Captions, Lexicon
from fairseq_emmt.pivot.likeness import Alike
from fairseq_emmt.pivot.links import Link, link
from fairseq_emmt.pivot.mining import mine

logger = logging.getLogger(__name__)

_COUNTS = "lexicon.npz"
_FEW_WORDS = 300  # in a glossary, which a thousand of Multi30K's images do not reach


@dataclass(frozen=True)
class LearnLexicon(Stage):
    """Its result has the `evidence`, and the `mined` captions by their places. With useless links it has neither."""

    name, doing = "lexicon", "to learn the lexicon"
    captions: ReadCaptions
    photos: MatchPhotos | None

    def lexicon(self, work: Work) -> Lexicon | None:
        return Lexicon.load(self._words(work), work.folder(self) / _COUNTS) if work.result(self) else None

    def inputs(self, work: Work) -> Any:
        request = self.request
        return [
            self.captions.content(work),
            request.langs,
            self.photos and work.key(self.photos),
            request.allow_weak_links,
        ]

    def make(self, folder: Path, work: Work) -> Any:
        texts, langs = self.captions.texts(work), self.request.langs
        alike = [Alike(*one) for one in work.result(self.photos)] if self.photos else []
        links = link(texts.image_ids(langs[0]), texts.image_ids(langs[1]), [one[:2] for one in alike])
        if len(links) < MIN_LINKS:
            return self._give_up(self._too_few(len(links), work))
        signal = measure_signal(captions := self._words(work), links)
        found = f"an image's own captions match better than another's {signal.accuracy:.0%} of the time (chance is 50%)"
        if not signal.is_real and not self.request.allow_weak_links:
            return self._give_up(
                f"the {len(links):,} links carry no signal: {found}. Check that each caption stands beside its own "
                "image, and that an image's name means the same in both files; if so, more images are needed"
            )
        first = [len(texts.captions[lang]) for lang in langs]  # the real pairs come after the captions
        real = [Link([first[0] + line], [first[1] + line]) for line in range(len(texts.real[langs[0]]))]
        (lexicon := Lexicon.learn(captions, [*links, *real])).save(folder / _COUNTS)
        mined, terms = mine(lexicon, links), len(lexicon.glossary())
        logger.info(f"{len(links):,} links, where {found}; {terms:,} terms and {len(mined):,} matching pairs are found")
        if terms < _FEW_WORDS:
            logger.warning(f"only {terms:,} words have a clear translation; a wider vocabulary needs more images")
        evidence = {
            "links": len(links),
            "links_by_likeness": len(alike),
            "copies": sum(one.is_copy for one in alike),
            "match_accuracy": signal.accuracy,
            "known_words": {lang: lexicon.known_share(side) for side, lang in enumerate(langs)},
            "terms": terms,
        }
        return {"evidence": evidence, "mined": mined}

    def _words(self, work: Work) -> Captions:
        return _count_words(*(tuple(self.captions.texts(work).training(lang)) for lang in self.request.langs))

    def _too_few(self, links: int, work: Work) -> str:
        paths = [self.request.files[split].source for split in UNTRANSLATED]
        names = [next(filter(None, self.captions.texts(work).images[lang]), None) for lang in self.request.langs]
        if None in names:
            return f"{paths[names.index(None)]} names no images; if a column has them, give --columns image=NAME"
        cause = f"only {links:,} images link {paths[0]} and {paths[1]}, and a lexicon needs at least {MIN_LINKS}"
        advice = f". Their first images are {names[0]!r} and {names[1]!r}; --images DIR links photos by their looks"
        return cause + advice * (self.photos is None)

    def _give_up(self, cause: str) -> None:
        if self.request.data is None:
            raise InputError(cause)
        logger.warning(f"going on without links, since {cause}")


_count_words = functools.lru_cache(maxsize=1)(Captions)
