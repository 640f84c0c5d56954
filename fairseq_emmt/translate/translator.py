"""`emmt translate`: requests in, results out."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fairseq_emmt import __version__
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.translate.casing import NOUNS_HAVE_CAPITALS
from fairseq_emmt.translate.decoder import Decoder, Searched
from fairseq_emmt.translate.drafts import Draft, Setting
from fairseq_emmt.translate.locales import language_of, locale_of
from fairseq_emmt.translate.memory import Memory
from fairseq_emmt.translate.models import Model, check_languages, default_beam, model_hash, open_model
from fairseq_emmt.translate.protectors import exact
from fairseq_emmt.translate.protectors.quantities import PartedNumbers, Quantities
from fairseq_emmt.translate.protectors.spans import Protector
from fairseq_emmt.translate.protectors.terms import Glossary
from fairseq_emmt.translate.protectors.times import Dates, Times
from fairseq_emmt.translate.requests import FLAGS, FORMATS, Request, Result
from fairseq_emmt.translate.rerank import Reranker
from fairseq_emmt.translate.search import Search
from fairseq_emmt.translate.segments import Segmenter, Sentence
from fairseq_emmt.translate.spelling import Spelling
from fairseq_emmt.translate.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

MAX_CHARACTERS = 100_000

_UNSPACED_ENDS = tuple("。！？」』")
_STEP = 512  # sentences between two steps of a progress bar. It shapes the batches, so it must not follow the threads

Files = Path | str | Sequence[Path | str] | None


class TooLong(InputError):
    """Some lines were over a limit. `translations` has those of the others, and an empty one for each of these."""

    def __init__(self, problems: list[str], translations: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems, self.translations = problems, translations


class Translator:
    """A trained model, with all that keeps a text whole on its way through.

    >>> Translator.load("model").translate(["A dog runs on the beach."])
    ['Ein Hund rennt am Strand.']
    """

    def __init__(
        self,
        model: Model,
        pretokenized: bool = False,
        reranker: Reranker | None = None,
        glossary: Glossary | None = None,
        memory: Memory | None = None,
    ) -> None:
        source, target = self.tokenizers = model.tokenizers
        self.languages = source.lang, target.lang
        self.needs_images = model.pictures is not None or reranker is not None
        self._engine, self._memory = model.engine, memory or Memory([])
        self._origin: list[Any] = []
        languages = language_of(source.lang), language_of(target.lang)
        vocabulary = Vocabulary(source, model.engine.vocabulary, model.carrying)
        quantities, values = None, list[Protector]()
        if (ours := locale_of(source.lang)) and (theirs := locale_of(target.lang)):  # or else a number is copied
            quantities = Quantities(ours, theirs)
            values = [PartedNumbers(ours, theirs), Dates(ours, theirs), Times(ours, theirs)]
        knows_names = model.carrying != "taught" or languages[0] in NOUNS_HAVE_CAPITALS
        protectors = [
            exact.Literals(),
            glossary,
            *values,
            exact.CODES,
            quantities,
            exact.OTHER_DIGITS,
            exact.SYMBOLS,
            None if knows_names else exact.Names(languages[0], vocabulary.count),
            exact.Unreadable(vocabulary.can_read),
        ]
        splits = source.settings["tokenizer"] != "pretokenized"
        self._segmenter = (
            None if pretokenized else Segmenter([*filter(None, protectors)], languages[0] if splits else None)
        )
        self._spelling = spelling = Spelling(
            languages[1], model.engine.target_vocabulary, target.settings.get("pretrained", {}).get("letters", "")
        )
        self._decoder = Decoder(
            model, Setting(vocabulary, target, languages, spelling, quantities, pretokenized), reranker
        )

    @classmethod
    def load(
        cls,
        path: Path | str,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        corpus: Path | str | None = None,
        subword_model: Path | str | None = None,
        pretokenized: bool = False,
        glossary: Files = None,
        memory: Files = None,
        beam: int | None = None,
        length_penalty: float = 1.0,
        shortlist: bool = False,
        threads: int | None = None,
        device: str = "cpu",
        rerank: bool = False,
        rerank_model: str | None = None,
        rerank_weight: float | None = None,
    ) -> "Translator":
        """Open an exported folder, a run folder, checkpoints joined by `:` or, given its languages, a public model.

        `corpus` and `subword_model` are for a checkpoint that lacks its dictionaries or its subwords. With
        `pretokenized`, a line is one sentence, in and out as the corpus's `text/` has it. `glossary` and `memory` are
        tables, or lists of them in which a later one overrules an earlier. `shortlist` searches only an export's
        shortlist, which is faster, but makes a translation depend on the other lines. With `rerank`, each line's
        image chooses among several translations. `beam` is by default the export's own, or else 5.
        """
        path = Path(path)
        beam = default_beam(path) if beam is None else beam
        search = Search(beam, length_penalty, threads, device, shortlist)
        glossaries, memories = _paths(glossary), _paths(memory)
        if not rerank and (rerank_model is not None or rerank_weight is not None):
            raise InputError("--rerank-model and --rerank-weight need --rerank")
        if pretokenized and (glossaries or memories):
            raise InputError("--glossary and --memory need raw text, so leave out --pretokenized")
        model = open_model(path, (source_lang, target_lang), corpus, subword_model, search)
        check_languages(path, (source_lang, target_lang), model.tokenizers)
        langs = model.tokenizers[0].lang, model.tokenizers[1].lang
        terms, approved = Glossary.read(glossaries, langs, model.terms), Memory.read(memories, langs)
        reranker = Reranker(rerank_model, rerank_weight, device) if rerank else None
        translator = cls(model, pretokenized, reranker, terms, approved)
        options = [langs, pretokenized, beam, length_penalty, shortlist, rerank, rerank_model, rerank_weight]
        translator._origin = [path, options, terms.entries, approved.entries]
        return translator

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides a result."""
        path, *rest = self._origin
        return hash_value([__version__, model_hash(path), *rest])

    def run(self, requests: Iterable[Request], progress: str | None = None) -> list[Result]:
        """One result for each request, in order. A text that is over a limit gets an error, and costs no other.

        `progress` labels a progress bar.
        """
        texts: list[list[Draft | str]] = []
        errors = {}
        for request in requests:
            self._check(request)
            try:
                texts.append(self._read(request))
            except InputError as error:
                errors[len(texts)] = Result("", 0.0, error=str(error))
                texts.append([])
        drafts = (part for text in texts for part in text if isinstance(part, Draft))
        todo = sorted((draft for draft in drafts if draft.best is None), key=lambda draft: -len(draft.pieces))
        searched: Searched = {}
        with tqdm(desc=progress, total=len(todo), unit="sentence", delay=2, disable=not progress) as bar:
            for start in range(0, len(todo), _STEP):
                self._decoder.search(step := todo[start : start + _STEP], searched)
                bar.update(len(step))
        finished = ([one if isinstance(one, str) else self._decoder.finish(one) for one in text] for text in texts)
        return [errors.get(number) or _join(parts) for number, parts in enumerate(finished)]

    def translate(
        self,
        sentences: Iterable[str],
        *,
        images: Sequence[Path | str | None] | None = None,
        name: object = "the input",
        progress: str | None = None,
    ) -> list[str]:
        """The short form of `run`: a translation for each text. Raises `TooLong` once the others are translated.

        `images` has each text's file, or None, for a translator that `needs_images`. `name` is for messages.
        """
        if isinstance(sentences, str):
            raise TypeError("translate takes a list of sentences; write translate([sentence])")
        lines = list(sentences)
        results = self.run(map(Request, lines, self._files(images, len(lines))), progress)
        if flagged := [(number, result) for number, result in enumerate(results, 1) if result.flags]:
            logger.warning(flag_summary(name, len(flagged), len(lines), *flagged[0]))
        translations = [result.translation for result in results]
        if problems := [f"{name}, line {n}: {result.error}" for n, result in enumerate(results, 1) if result.error]:
            raise TooLong(problems, translations)
        return translations

    def warm_up(self) -> None:
        """Build what is otherwise built on first use, such as the tables of units, which would spoil a timing."""
        self.run([Request("A 2 kg bag at 5 pm.")])
        self._spelling.is_foreign("warm")

    def score(self, source: str, translations: Sequence[str], image: Path | str | None = None) -> list[float]:
        """How good it finds each translation of one raw sentence: the mean log-probability a piece, with `</s>`.

        Reranking adds what the image gives. Each is scored alone, since a batch would change the last digits.
        """
        self._check(request := Request(source, self._files([image], 1)[0]))
        return self._decoder.score(source, translations, request.image)

    def _files(self, images: Sequence[Path | str | None] | None, count: int) -> list[Path | None]:
        if not self.needs_images:
            return [None] * count
        if images is None or isinstance(images, str) or len(images) != count:
            raise InputError("this model translates with an image; give `images`, with one for each sentence")
        return [None if image is None else Path(image) for image in images]

    def _check(self, request: Request) -> None:
        """Refuse a mistake of the caller's, which is no fault of the text."""
        if request.format not in FORMATS:
            raise InputError(f"the format must be auto, text or html, not {request.format!r}")
        if self.needs_images and request.image is not None and not Path(request.image).is_file():
            raise InputError(f"the image {request.image} does not exist")

    def _read(self, request: Request) -> list[Draft | str]:
        text, image = request.text, Path(request.image) if self.needs_images and request.image else None
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"over the limit of {MAX_CHARACTERS:,} characters")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("half of a surrogate pair, which is no character") from None
        if (approved := self._memory.get(text)) is not None:
            return [text[: len(text) - len(text.lstrip())] + approved + text[len(text.rstrip()) :]]
        parts = [Sentence(text)] if self._segmenter is None else self._segmenter.split(text, request.format)
        return [
            part if isinstance(part, str) else self._decoder.start(part, image, self._memory.get(part.plain))
            for part in parts
        ]


def flag_summary(name: object, flagged: int, lines: int, first: int, result: Result) -> str:
    return f"{name}: {flagged:,} of {lines:,} lines are flagged, and the first is line {first}: {result.advice}"


def _join(parts: list[Result | str]) -> Result:
    """Sentences' results, and the text between them. The whole is as sure as its least sure sentence."""
    texts = [part if isinstance(part, str) else part.translation for part in parts]
    for number, (before, gap, after) in enumerate(zip(parts, parts[1:], parts[2:], strict=False), 1):
        if gap in ("", " ") and isinstance(before, Result) and isinstance(after, Result):
            texts[number] = "" if before.translation.endswith(_UNSPACED_ENDS) else " "  # as the target has it
    results = [part for part in parts if not isinstance(part, str)]
    flags = {flag for result in results for flag in result.flags}
    confidence = min((result.confidence for result in results), default=1.0)
    return Result("".join(texts), confidence, tuple(flag for flag in FLAGS if flag in flags))


def _paths(files: Files) -> list[Path]:
    return [Path(file) for file in ([files] if isinstance(files, Path | str) else files or ())]
