"""`emmt translate`: raw sentences in, raw sentences out."""

import importlib.util
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fairseq_emmt.core.tokenizer import Tokenizer, normalize
from fairseq_emmt.deploy.carrying import Carrier, hide, restore
from fairseq_emmt.deploy.search import Engine, Output, Pieces, Search
from fairseq_emmt.deploy.sentences import join_sentences, respell, split_sentences
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.exports import CHECKPOINT, CTRANSLATE2, META, Export
from fairseq_emmt.formats.text import squeeze

logger = logging.getLogger(__name__)

MAX_CHARACTERS = 100_000

_NO_TEXT = re.compile(r"<(0x..|/?s|pad|blank|unk)>")  # a byte of an unseen character, or a symbol


class TooLong(InputError):
    """Some lines were over a limit. `translations` has those of the others, and an empty one for each of these."""

    def __init__(self, problems: list[str], translations: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems, self.translations = problems, translations


@dataclass
class _Sentence:
    """`text` is as the corpus would store it. With no `pieces`, it is the output."""

    line: int
    text: str
    pieces: Pieces


class Translator:
    """A trained model with its tokenisers.

    >>> Translator.load("model").translate(["A dog runs on the beach."])
    ['Ein Hund rennt am Strand.']
    """

    def __init__(
        self,
        engine: Engine,
        tokenizers: Sequence[Tokenizer],
        max_positions: int,
        pretokenized: bool = False,
        pictures: Any = None,
        carrying: str | None = None,
    ) -> None:
        self._engine, self._pretokenized, self._pictures = engine, pretokenized, pictures
        self._source, self._target = tokenizers
        self._max_source = max_positions - 1
        self._known = {piece for piece in engine.vocabulary if not _NO_TEXT.fullmatch(piece)}
        characters = "".join(self._known)
        self._alphabet = set(characters + characters.upper())
        carries = carrying and not (pretokenized or pictures)
        self._carrier = Carrier(self._source, set(characters), carrying == "taught") if carries else None

    @property
    def needs_images(self) -> bool:
        return self._pictures is not None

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
    ) -> "Translator":
        """Open an exported folder, a checkpoint, a run folder or, given its two languages, a public model.

        `corpus` and `subword_model` are for a checkpoint that lacks its dictionaries or its subwords. With
        `pretokenized`, a line is one sentence, in and out as the corpus's `text/` has it. `shortlist` searches
        only an export's shortlist, which is faster, but makes a translation depend on the other lines.
        """
        path, search = Path(path), Search(beam, length_penalty, threads, device, shortlist)
        langs = source_lang, target_lang
        if (path / "config.json").is_file() or (any(langs) and not path.exists()):
            return cls._from_public(str(path), langs, search, pretokenized)
        translator = cls._from_ours(path, corpus, subword_model, search, pretokenized)
        own = translator._source.lang, translator._target.lang
        if any(given not in (None, lang) for given, lang in zip(langs, own, strict=True)):
            raise InputError(f"{path} translates {own[0]} to {own[1]}; leave out -s and -t")
        return translator

    @classmethod
    def _from_public(cls, name: str, langs: Sequence[Any], search: Search, pretokenized: bool) -> "Translator":
        if not all(langs):
            raise InputError(f"{name} is a public model, so name its languages with -s and -t")
        _need_fairseq(f"the public model {name}")
        from fairseq_emmt.deploy.fairseq_engine import FairseqEngine
        from fairseq_emmt.deploy.pretrained import open_public

        model, tokenizers = open_public(name, langs)
        return cls(FairseqEngine(model, search), tokenizers, model.max_positions()[0], pretokenized, carrying="public")

    @classmethod
    def _from_ours(
        cls, path: Path, corpus: Any, subword_model: Any, search: Search, pretokenized: bool
    ) -> "Translator":
        root = path.parent if path.name == CHECKPOINT else path
        if (root / META).is_file():
            if corpus is not None or subword_model is not None:
                raise InputError(f"{root} is an export, which needs no --corpus or --subword-model")
            return cls._from_export(Export.open(root), search, pretokenized, use_fairseq=path != root)
        if not path.exists():
            raise InputError(
                f"{path} does not exist; for a public model of that name, give its languages with -s and -t"
            )
        _need_fairseq(f"{path} has no {META}, so it is not an export, and")
        from fairseq_emmt.deploy.fairseq_engine import FairseqEngine
        from fairseq_emmt.deploy.trained import Trained

        trained = Trained(path, corpus, subword_model)
        engine = FairseqEngine(trained.model, search)
        return cls(
            engine,
            trained.tokenizers,
            trained.max_positions[0],
            pretokenized,
            trained.picture_reader(),
            trained.carrying,
        )

    @classmethod
    def _from_export(cls, export: Export, search: Search, pretokenized: bool, use_fairseq: bool) -> "Translator":
        meta = export.meta
        langs, limits = (meta["source_lang"], meta["target_lang"]), meta["max_positions"]
        settings, subwords = [meta["languages"][lang] for lang in langs], export.subword_model()
        model = None if subwords is None else subwords.read_bytes()
        tokenizers = [Tokenizer(langs[0], settings[0], model, subwords), Tokenizer(langs[1], settings[1])]
        engine: Engine
        if use_fairseq or meta["ctranslate2"] is None:
            _need_fairseq(f"{export.root / CHECKPOINT}")
            from fairseq_emmt.deploy.fairseq_engine import FairseqEngine

            engine = FairseqEngine.from_export(export, search)
        else:
            from fairseq_emmt.deploy.ct2_engine import CT2Engine

            engine = CT2Engine(export.checked(CTRANSLATE2), limits[1] - 1, search, meta["ctranslate2"].get("frame"))
        return cls(engine, tokenizers, limits[0], pretokenized, carrying=meta.get("carrying"))

    def translate(
        self,
        sentences: Iterable[str],
        *,
        images: Sequence[Path | str | None] | None = None,
        name: object = "the input",
        first_line: int = 1,
    ) -> list[str]:
        """One translation for each line of `sentences`, in order. Raises `TooLong` once the others are translated.

        `images` has each line's file, or None; only a model that `needs_images` reads them. `name` and
        `first_line` are for messages.
        """
        if isinstance(sentences, str):
            raise TypeError("translate takes a list of sentences; write translate([sentence])")
        lines = list(sentences)
        if self.needs_images and (images is None or isinstance(images, str) or len(images) != len(lines)):
            raise InputError("this model translates with an image; give `images`, with one for each sentence")
        parts: list[list[_Sentence]] = [[] for _ in lines]
        problems = []
        for number, line in enumerate(lines):
            try:
                parts[number] = self._read(line, number)
            except InputError as error:
                problems.append(f"{name}, line {first_line + number}: {error}")
        todo = [sentence for part in parts for sentence in part if sentence.pieces]
        more = {"images": partial(self._features, todo, images)} if self.needs_images else {}
        if self._carrier is None:
            write = self._target.merge if self._pretokenized else self._target.decode
            outputs = [(one, write(one.pieces)) for one in self._engine.translate([s.pieces for s in todo], **more)]
        else:
            outputs = self._carry([sentence.text for sentence in todo], self._carrier, self._carrier.taught)
        for sentence, ((ended, _, output), text) in zip(todo, outputs, strict=True):
            if not ended:
                logger.warning(
                    f"{name}, line {first_line + sentence.line}: a runaway; the model did not end its translation, "
                    f"which was cut at {len(output):,} subwords"
                )
            sentence.text = text
        translations = [join_sentences(sentence.text for sentence in part) for part in parts]
        if problems:
            raise TooLong(problems, translations)
        return translations

    def _carry(self, texts: list[str], carrier: Carrier, hide_all: bool) -> list[tuple[Output, str]]:
        """A model that drops something which it could read gets a second try, with a stand-in for that too."""
        spans = [carrier.spans(text, hide_all) for text in texts]
        hidden = [self._source.segment(hide(text, own)).pieces for text, own in zip(texts, spans, strict=True)]
        results, again = [], []
        for number, output in enumerate(self._engine.translate([pieces[: self._max_source] for pieces in hidden])):
            text, whole = restore(self._target.decode(output.pieces), texts[number], spans[number])
            results.append((output, text))
            again += [number] * (not whole and not hide_all)
        if again:
            for number, result in zip(again, self._carry([texts[n] for n in again], carrier, True), strict=True):
                results[number] = result
        return results

    def _read(self, line: str, number: int) -> list[_Sentence]:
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
                found.append(_Sentence(number, text, pieces))
            else:
                limit = f"over this model's limit of {self._max_source:,}"
                raise InputError(f"a sentence of {len(pieces):,} subwords, {limit}")
        if plain and not any(sentence.pieces for sentence in found):
            return [_Sentence(number, line.strip(), [])]
        return found

    def _features(self, sentences: list[_Sentence], images: Any, batch: list[int]) -> dict[str, Any]:
        chosen = [sentences[position] for position in batch]
        return self._pictures.read([one.text for one in chosen], [images[one.line] for one in chosen])


def _has_letter(texts: Iterable[str]) -> bool:
    return any(map(str.isalpha, "".join(texts)))


def _need_fairseq(subject: str) -> None:
    if not all(map(importlib.util.find_spec, ("fairseq", "torch"))):
        raise InputError(f"{subject} needs fairseq and torch, which only an exported Transformer does without")
