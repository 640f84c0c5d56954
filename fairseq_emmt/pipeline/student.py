"""The stages of `--teacher`: a small model learns from a large one's translations (Kim and Rush 2016)."""

import functools
import heapq
import json
import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.pipeline import sizing
from fairseq_emmt.pipeline.captions import ReadCaptions, choose_vocabulary, write_pairs
from fairseq_emmt.pipeline.fit import Fit
from fairseq_emmt.pipeline.read import Read
from fairseq_emmt.pipeline.recipe import Recipe, choose_recipe, refuse_options, training_lengths
from fairseq_emmt.pipeline.resources import Needs, cores
from fairseq_emmt.pipeline.run import Stage, Work
from fairseq_emmt.pipeline.score import measure
from fairseq_emmt.prepare.duplicates import folded
from fairseq_emmt.prepare.images import ImageFolder
from fairseq_emmt.translate.requests import Request
from fairseq_emmt.translate.translator import Translator

logger = logging.getLogger(__name__)

ENOUGH, FEWEST = 30_000, 50  # sentences to teach from
_BLOCK, _PICTURED_BLOCK = 2048, 64  # sentences that are saved together, so that a kill costs minutes
_TRIAL = 64

Captions = list[tuple[str, str | None]]  # each with its image's name


@dataclass(frozen=True)
class Teach(Stage):
    """The teacher translates each source of the captions and of the pairs."""

    name, doing = "teaching", "for the teacher to translate"
    captions: ReadCaptions

    def teacher(self) -> Translator:
        request = self.request
        return _load(str(request.teacher), request.langs, request.teacher_beam, request.rerank, str(request.teaching))

    def requests(self, captions: Captions) -> list[Request]:
        """A caption is text, as all that is trained on is, even where it looks like HTML."""
        folder = ImageFolder(Path(self.request.images)) if self.request.images else None
        return [Request(text, folder.find(name) if folder and name else None, "text") for text, name in captions]

    def sources(self, work: Work) -> Captions:
        texts, lang = self.captions.texts(work), self.request.langs[0]
        real = [(pair.source, pair.image) for pair in self.captions.pairs("train", work)]
        captions = [*zip(texts.captions[lang], texts.images[lang], strict=True), *real]
        return list(dict.fromkeys((text, image if self.request.images else None) for text, image in captions))

    def translations(self, work: Work) -> list[str | None]:
        """For each of the `sources`, with None for one that was flagged."""
        return [text for path in sorted(work.folder(self).glob("block-*")) for text in json.loads(path.read_bytes())]

    def inputs(self, work: Work) -> Any:
        request = self.request
        return [self.sources(work), request.langs, request.teaching, request.images_hash]

    def check(self, work: Work) -> Needs:
        request, sources = self.request, self.sources(work)
        refuse_options(request)
        if len(sources) < FEWEST:
            raise InputError(f"only {len(sources):,} sentences to teach from, where a student needs about {ENOUGH:,}")
        if len(sources) < ENOUGH:
            logger.warning(
                f"only {len(sources):,} sentences to teach from; with fewer than about {ENOUGH:,}, "
                "expect the student to fall well short of its teacher"
            )
        if self.teacher().needs_images and request.images is None:
            raise InputError("this teacher translates with an image; give --images DIR")
        if request.images is not None:
            if not self.teacher().needs_images:
                raise InputError(f"{request.teacher} reads no image, so --images needs --rerank")
            folder = ImageFolder(Path(request.images))
            missing = [cause for name in {name for _, name in sources if name} if (cause := folder.missing(name))]
            if missing and not request.allow_missing_images:
                advice = "--allow-missing-images translates their captions without them"
                raise InputError(f"{min(missing)} ({len(missing):,} are missing); {advice}")
        return Needs()

    def seconds(self, work: Work) -> float:
        return self.seconds_for(self.sources(work)[len(self.translations(work)) :])

    def seconds_for(self, captions: Captions) -> float:
        """By a trial on a few of about the mean length, since a real batch has sentences of one length too."""
        teacher, count = self.teacher(), _TRIAL // 16 if self.request.images else _TRIAL
        mean = sum(len(text) for text, _ in captions) / max(1, len(captions))
        sample = self.requests(heapq.nsmallest(count, captions, key=lambda one: abs(len(one[0]) - mean)))
        teacher.warm_up()
        start = time.perf_counter()
        teacher.run(sample)
        return len(captions) * (time.perf_counter() - start) / max(1, len(sample))

    def make(self, folder: Path, work: Work) -> None:
        requests, size = self.requests(self.sources(work)), _PICTURED_BLOCK if self.request.images else _BLOCK
        done = len(self.translations(work))
        with tqdm(desc="teach", total=len(requests), initial=done, unit="sentence", delay=2) as progress:
            for start in range(done, len(requests), size):
                results = self.teacher().run(requests[start : start + size])
                texts = [None if result.flags or result.error else result.translation for result in results]
                write_lines(folder / f"block-{start:012}", [json.dumps(texts)])
                progress.update(len(texts))


@dataclass(frozen=True)
class TaughtPairs(Read):
    """A corpus of the teacher's pairs and the real ones. Without real held-out pairs, some of its own are set aside."""

    name = "taught"
    teach: Teach

    def held_out(self, work: Work) -> Captions:
        return [(text, image) for text, image in work.result(self)["held_out"]]

    def inputs(self, work: Work) -> Any:
        return [work.key(self.teach), work.key(self.teach.captions), *self.start()]

    def make(self, folder: Path, work: Work) -> Any:
        captions, langs = self.teach.captions, self.request.langs
        translated = list(zip(self.teach.sources(work), self.teach.translations(work), strict=True))
        taught = [(text, translation, image) for (text, image), translation in translated if translation]
        flagged = len(translated) - len(taught)
        if len(taught) < FEWEST:
            raise InputError(
                f"the teacher's translations of {flagged:,} of {len(translated):,} sentences are flagged, which leaves "
                "too few to learn from; `emmt translate --json` shows the flags"
            )
        real, valid = ([pair[1:4] for pair in captions.pairs(split, work)] for split in ("train", "valid"))
        if not (references := bool(valid)):
            valid = taught[:: len(taught) // sizing.holdout(len(taught))]
            aside = {folded(text) for text, _, _ in valid}
            taught = [one for one in taught if folded(one[0]) not in aside]
        train = [one[:2] for one in taught + real]
        sides = dict(zip(langs, zip(*train, strict=True), strict=True))
        vocabulary = choose_vocabulary(self.request, sides, sizing.subwords_of_student(len(train)))
        train = [pair for pair in train if not any(map(vocabulary.length_fault, langs, pair))]
        write_pairs(folder, langs, vocabulary, train=train, valid=[one[:2] for one in valid])
        return {
            "taught": len(taught),
            "left_out": {"flagged by the teacher": flagged} if flagged else {},
            "references": references,
            "held_out": [(text, image) for text, _, image in valid],
        }


@dataclass(frozen=True)
class FitStudent(Fit):
    def recipe(self, work: Work) -> Recipe:
        request = self.request
        if not request.pretrained:
            options = sizing.for_student(sizing.amount_of(training_lengths(self.read.corpus(work))))
            request = replace(request, options=options | request.options)
        return choose_recipe(request, work.folder(self.read), False)


@dataclass(frozen=True)
class ScoreTeacher(Stage):
    """Its result is as that of `Score`."""

    name, doing = "teacher", "to score"
    pairs: TaughtPairs

    def inputs(self, work: Work) -> Any:
        return [work.key(self.pairs)]

    def seconds(self, work: Work) -> float:
        return self.pairs.teach.seconds_for(self.pairs.held_out(work))

    def make(self, folder: Path, work: Work) -> Any:
        teach, (_, references) = self.pairs.teach, self.pairs.valid(work, self.request.langs)
        requests, corpus = teach.requests(self.pairs.held_out(work)), self.pairs.corpus(work)
        teacher = teach.teacher()
        return measure(teacher, requests, references, corpus, "the teacher", Path(str(self.request.teacher)))


@functools.lru_cache(maxsize=1)
def _load(teacher: str, langs: tuple[str, str], beam: int | None, rerank: bool, content: str) -> Translator:
    return Translator.load(
        teacher, source_lang=langs[0], target_lang=langs[1], beam=beam, rerank=rerank, threads=cores()
    )
