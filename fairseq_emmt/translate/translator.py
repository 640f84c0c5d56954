"""`emmt translate`: raw sentences in, raw sentences out."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fairseq_emmt.core.tokenizer import normalize
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.text import squeeze
from fairseq_emmt.translate.carrying import Carrier, Span, hide, restore
from fairseq_emmt.translate.models import Model, check_languages, open_model
from fairseq_emmt.translate.rerank import Candidate, Reranker, branches
from fairseq_emmt.translate.search import Images, Output, Pieces, Search
from fairseq_emmt.translate.sentences import join_sentences, respell, split_sentences

logger = logging.getLogger(__name__)

MAX_CHARACTERS = 100_000

_STEP = 64  # sentences for each thread between two steps of a progress bar
_NO_TEXT = re.compile(r"<(0x..|/?s|pad|blank|unk)>")  # a byte of an unseen character, or a symbol


class TooLong(InputError):
    """Some lines were over a limit. `translations` has those of the others, and an empty one for each of these."""

    def __init__(self, problems: list[str], translations: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems, self.translations = problems, translations


@dataclass
class _Sentence:
    """`text` is as the corpus would store it, and `pieces` what the model reads. With none, the text is the output."""

    line: int
    text: str
    pieces: Pieces
    image: Path | None = None
    spans: list[Span] = field(default_factory=list)
    output: Output = field(default_factory=lambda: Output(True, 0, []))


class Translator:
    """A trained model with its tokenisers.

    >>> Translator.load("model").translate(["A dog runs on the beach."])
    ['Ein Hund rennt am Strand.']
    """

    def __init__(self, model: Model, search: Search, pretokenized: bool, reranker: Reranker | None) -> None:
        self._engine, self._pictures, self._reranker = model.engine, model.pictures, reranker
        self._source, self._target = model.tokenizers
        self._max_source, self._max_target = (limit - 1 for limit in model.max_positions)
        self._pretokenized, self._step = pretokenized, _STEP * (search.threads or 1)
        self._known = {piece for piece in self._engine.vocabulary if not _NO_TEXT.fullmatch(piece)}
        characters = "".join(self._known)
        self._alphabet = set(characters + characters.upper())
        carries = model.carrying and not (pretokenized or model.pictures)
        self._carrier = Carrier(self._source, set(characters), model.carrying == "taught") if carries else None

    @property
    def needs_images(self) -> bool:
        return self._pictures is not None or self._reranker is not None

    @property
    def languages(self) -> tuple[str, str]:
        return self._source.lang, self._target.lang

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
        beam: int = 5,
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
        `pretokenized`, a line is one sentence, in and out as the corpus's `text/` has it. `shortlist` searches
        only an export's shortlist, which is faster, but makes a translation depend on the other lines. With `rerank`,
        each line's image chooses among several translations.
        """
        path, search = Path(path), Search(beam, length_penalty, threads, device, shortlist)
        langs = source_lang, target_lang
        if not rerank and (rerank_model is not None or rerank_weight is not None):
            raise InputError("--rerank-model and --rerank-weight need --rerank")
        model = open_model(path, langs, corpus, subword_model, search)
        check_languages(path, langs, model.tokenizers)
        return cls(model, search, pretokenized, Reranker(rerank_model, rerank_weight, device) if rerank else None)

    def translate(
        self,
        sentences: Iterable[str],
        *,
        images: Sequence[Path | str | None] | None = None,
        name: object = "the input",
        first_line: int = 1,
        progress: str | None = None,
    ) -> list[str]:
        """One translation for each line of `sentences`, in order. Raises `TooLong` once the others are translated.

        `images` has each line's file, or None; only a translator that `needs_images` reads them. `name` and
        `first_line` are for messages, and `progress` labels a progress bar.
        """
        if isinstance(sentences, str):
            raise TypeError("translate takes a list of sentences; write translate([sentence])")
        lines = list(sentences)
        parts: list[list[_Sentence]] = [[] for _ in lines]
        problems = []
        for number, (line, image) in enumerate(zip(lines, self._files(images, len(lines)), strict=True)):
            try:
                parts[number] = self._read(line, number, image)
            except InputError as error:
                problems.append(f"{name}, line {first_line + number}: {error}")
        todo = sorted((one for part in parts for one in part if one.pieces), key=lambda one: -len(one.pieces))
        with tqdm(desc=progress, total=len(todo), unit="sentence", delay=2, disable=not progress) as bar:
            for start in range(0, len(todo), self._step):
                self._search(step := todo[start : start + self._step], bool(self._carrier and self._carrier.taught))
                if self._reranker is not None:
                    self._rerank([one for one in step if one.image and one.output.ended], self._reranker)
                bar.update(len(step))
        for one in (one for part in parts for one in part if not one.output.ended):
            logger.warning(
                f"{name}, line {first_line + one.line}: a runaway; the model did not end its translation, "
                f"which was cut at {len(one.output.pieces):,} subwords"
            )
        translations = [join_sentences(self._write(one, one.output)[0] for one in part) for part in parts]
        if problems:
            raise TooLong(problems, translations)
        return translations

    def score(self, source: str, translations: Sequence[str], image: Path | str | None = None) -> list[float]:
        """How good it finds each translation of one raw sentence: the mean log-probability a piece, with `</s>`.

        Reranking adds what the image gives. Each is scored alone, since a batch would change the last digits.
        """
        (path,), ids = self._files([image], 1), self._engine.target_ids
        sentence = _Sentence(0, self._source.tokenize(source), self._source.encode(source), path)
        candidates = []
        for text in translations:
            pieces = [piece if piece in ids else "<unk>" for piece in self._target.encode(text)]
            for length, limit in ((len(sentence.pieces), self._max_source), (len(pieces), self._max_target)):
                if length > limit:
                    raise InputError(f"{length:,} subwords, over this model's limit of {limit:,}")
            (table,) = self._engine.distributions([sentence.pieces], [pieces], self._images([sentence]))
            scores = [float(row[ids[piece]]) for row, piece in zip(table, [*pieces, "</s>"], strict=True)]
            candidates.append(Candidate(text, sum(scores) / len(scores)))
        return self._reranker.scores(candidates, path) if self._reranker and path else [c.score for c in candidates]

    def _files(self, images: Sequence[Path | str | None] | None, count: int) -> list[Path | None]:
        if not self.needs_images:
            return [None] * count
        if images is None or isinstance(images, str) or len(images) != count:
            raise InputError("this model translates with an image; give `images`, with one for each sentence")
        paths = [None if image is None else Path(image) for image in images]
        if missing := next((path for path in paths if path is not None and not path.is_file()), None):
            raise InputError(f"the image {missing} does not exist")
        return paths

    def _search(self, sentences: list[_Sentence], hide_all: bool) -> None:
        """A model that drops something which it could read gets a second try, with a stand-in for that too."""
        if self._carrier is not None:
            for one in sentences:
                one.spans = self._carrier.spans(one.text, hide_all)
                one.pieces = self._source.segment(hide(one.text, one.spans)).pieces[: self._max_source]
        outputs = self._engine.translate([one.pieces for one in sentences], self._images(sentences))
        for one, output in zip(sentences, outputs, strict=True):
            one.output = output
        if not hide_all and (again := [one for one in sentences if not self._write(one, one.output)[1]]):
            self._search(again, True)

    def _rerank(self, sentences: list[_Sentence], reranker: Reranker) -> None:
        sources, best = [one.pieces for one in sentences], [one.output for one in sentences]
        outputs: list[list[Output]] = []
        choices: list[Any] = []
        for one, others in zip(sentences, branches(self._engine, sources, best, self._images(sentences)), strict=True):
            outputs.append([one.output, *(output for output in others if self._write(one, output)[1])])
            choices.append(
                (self._source.detokenize(one.text), [self._candidate(one, o) for o in outputs[-1]], one.image)
            )
        for one, own, winner in zip(sentences, outputs, reranker.choose(choices), strict=True):
            one.output = own[winner]

    def _candidate(self, sentence: _Sentence, output: Output) -> Candidate:
        text = self._target.decode(output.pieces) if self._pretokenized else self._write(sentence, output)[0]
        return Candidate(text, output.log_probability / (len(output.pieces) + 1))

    def _write(self, sentence: _Sentence, output: Output) -> tuple[str, bool]:
        """The translation as text, and whether the model kept all that is carried."""
        if not sentence.pieces:
            return sentence.text, True
        text = (self._target.merge if self._pretokenized else self._target.decode)(output.pieces)
        return (text, True) if self._carrier is None else restore(text, sentence.text, sentence.spans)

    def _read(self, line: str, number: int, image: Path | None) -> list[_Sentence]:
        if len(line) > MAX_CHARACTERS:
            raise InputError(f"over the limit of {MAX_CHARACTERS:,} characters")
        source, found = self._source, []
        plain = squeeze(respell(normalize(line), self._alphabet))
        whole = self._pretokenized or source.settings["tokenizer"] == "pretokenized"
        for raw in [plain] if whole else split_sentences(plain, source.lang):
            text = raw if self._pretokenized else source.tokenize(raw)
            pieces = source.segment(text).pieces
            # Letters are looked for in both forms, since Moses spells some punctuation with them.
            if not (_has_letter(self._alphabet.intersection(raw)) and _has_letter(self._known.intersection(pieces))):
                found.append(_Sentence(number, raw, []))  # the model would make something up
            elif len(pieces) <= self._max_source:
                found.append(_Sentence(number, text, pieces, image))
            else:
                limit = f"over this model's limit of {self._max_source:,}"
                raise InputError(f"a sentence of {len(pieces):,} subwords, {limit}")
        if plain and not any(sentence.pieces for sentence in found):
            return [_Sentence(number, line.strip(), [])]
        return found

    def _images(self, sentences: list[_Sentence]) -> Images:
        return None if self._pictures is None else partial(self._features, sentences)

    def _features(self, sentences: list[_Sentence], batch: list[int]) -> dict[str, Any]:
        return self._pictures.read([sentences[n].text for n in batch], [sentences[n].image for n in batch])


def _has_letter(texts: Iterable[str]) -> bool:
    return any(map(str.isalpha, "".join(texts)))
