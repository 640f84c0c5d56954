"""Taking sentences through the model: search, check, search again where that can help, and put the tags back."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_emmt.errors import InputError
from fairseq_emmt.translate.alignment import Alignment, align
from fairseq_emmt.translate.checks import is_strange
from fairseq_emmt.translate.drafts import Attempt, Draft, Setting
from fairseq_emmt.translate.models import Model
from fairseq_emmt.translate.placing import Tags, needs_alignment, put_back
from fairseq_emmt.translate.requests import Result
from fairseq_emmt.translate.rerank import Candidate, Reranker, branches
from fairseq_emmt.translate.search import Hypothesis, Images, Pieces
from fairseq_emmt.translate.segments import Sentence

MAX_SPANS = 1000  # in one sentence, tags included
UNCERTAIN = 0.5  # a confidence below this is flagged

_RETRIES = 3

Searched = dict[tuple[Any, ...], Hypothesis]


class Decoder:
    def __init__(self, model: Model, setting: Setting, reranker: Reranker | None) -> None:
        self._engine, self._pictures, self._reranker, self._setting = model.engine, model.pictures, reranker, setting
        self._max_source, self._max_target = (limit - 1 for limit in model.max_positions)

    def start(self, sentence: Sentence, image: Path | None, approved: str | None) -> Draft:
        """A draft that has its `best` already needs no search."""
        if len(sentence.spans) + len(sentence.marks) > MAX_SPANS:
            raise InputError(f"a sentence with more numbers, codes and tags than the limit of {MAX_SPANS:,}")
        draft = Draft(sentence, image, self._setting)
        if approved is not None:
            draft.best = Attempt(approved, approved=True)
        elif not self._setting.vocabulary.knows_a_word(draft.words, draft.pieces):
            draft.best = Attempt(sentence.text, flags=["unknown"] * any(map(str.isalpha, draft.words)))
        elif len(draft.pieces) > self._max_source:
            limit = f"over this model's limit of {self._max_source:,}"
            raise InputError(f"a sentence of {len(draft.pieces):,} subwords, {limit}")
        return draft

    def search(self, drafts: list[Draft], searched: Searched) -> None:
        """Give each draft its `best`. `searched` remembers outputs, so that a repeated sentence is decoded once."""
        todo = drafts
        for number in range(_RETRIES + 1):
            for runaway in (False, True):
                own = [((*one.pieces, one.image, runaway), one) for one in todo if one.runaway == runaway]
                if new := {key: one for key, one in own if key not in searched}:
                    sources, images = [one.pieces for one in new.values()], self._images([*new.values()])
                    searched.update(zip(new, self._engine.translate(sources, images, not runaway), strict=True))
                for key, one in own:
                    one.consider(searched[key])
            if number < _RETRIES:
                last = number == _RETRIES - 1
                todo = [one for one in todo if one.retry(last) and len(one.pieces) <= self._max_source]
        if self._reranker is not None:
            self._rerank([one for one in drafts if one.image and one.best and not one.best.faults[0]], self._reranker)

    def finish(self, draft: Draft) -> Result:
        sentence, attempt = draft.sentence, draft.best
        assert attempt is not None
        if attempt.missing:
            attempt.text = put_back(attempt.missing, draft.text, attempt.text, self._align(draft, attempt))
            attempt.flags += ["term" if sentence.spans[number].kind == "term" else "lost" for number in attempt.missing]
        if not attempt.approved:
            attempt.flags += [span.flag for span in sentence.spans if span.flag]
            attempt.flags += ["term"] * draft.left_uninflected(attempt)
            attempt.flags += ["unknown"] * self._is_unknown(draft)
            attempt.flags += ["uncertain"] * (attempt.confidence < UNCERTAIN and not self._setting.pretokenized)
            draft.polish(attempt)
        if sentence.marks:
            alignment = self._align(draft, attempt, needs_alignment(sentence.marks, draft.text))
            tags = Tags(sentence.marks, draft.text, attempt.text, alignment)
            text = tags.write(partial(draft.write, attempt))
            attempt.flags += ["markup"] * (not tags.sure)
        else:
            text = draft.write(attempt, attempt.text)
        unread = attempt.output is None and "unknown" in attempt.flags
        return Result(text, 0.0 if unread else attempt.confidence, tuple(attempt.flags))

    def score(self, source: str, translations: Sequence[str], image: Path | None) -> list[float]:
        tokenizer, target = self._setting.vocabulary.tokenizer, self._setting.target
        pieces, candidates = tokenizer.encode(source), []
        images = self._pictures and (lambda _: self._pictures.read([tokenizer.tokenize(source)], [image]))
        for text in translations:
            wanted = target.encode(text)
            for length, limit in ((len(pieces), self._max_source), (len(wanted), self._max_target)):
                if length > limit:
                    raise InputError(f"{length:,} subwords, over this model's limit of {limit:,}")
            candidates.append(Candidate(text, float(self._engine.scores([pieces], [wanted], images)[0].mean())))
        return self._reranker.scores(candidates, image) if self._reranker and image else [c.score for c in candidates]

    def _is_unknown(self, draft: Draft) -> bool:
        foreign = sum(span.end - span.start for span in draft.sentence.spans if span.kind == "foreign")
        if foreign > sum(map(str.isalpha, draft.words)):
            return True
        return not self._setting.pretokenized and is_strange(draft.words, self._setting.vocabulary.count)

    def _align(self, draft: Draft, attempt: Attempt, ask: bool = True) -> Alignment:
        def scores(sources: list[Pieces], targets: list[Pieces]) -> list[np.ndarray]:
            sources = [pieces[: self._max_source] for pieces in sources]
            targets = [pieces[: self._max_target] for pieces in targets]
            return [row[:-1] for row in self._engine.scores(sources, targets, self._images([draft] * len(sources)))]

        asks = ask and (attempt.output is not None or attempt.approved) and "runaway" not in attempt.flags
        return align(draft, attempt, self._setting, scores if asks and attempt.text else None)

    def _rerank(self, drafts: list[Draft], reranker: Reranker) -> None:
        first: list[Any] = [one.best for one in drafts]
        sources, outputs = [one.pieces for one in drafts], [one.output for one in first]
        others = branches(self._engine, sources, outputs, self._images(drafts))
        attempts, choices = [], list[Any]()
        for draft, best, own in zip(drafts, first, others, strict=True):
            attempts.append([best, *(one for one in map(draft.read, own) if not one.missing)])
            candidates = [Candidate(self._plain(draft, one), math.log(one.confidence)) for one in attempts[-1]]
            choices.append((draft.sentence.plain, candidates, draft.image))
        for draft, found, winner in zip(drafts, attempts, reranker.choose(choices), strict=True):
            draft.best = found[winner]

    def _plain(self, draft: Draft, attempt: Attempt) -> str:
        text = draft.write(attempt, attempt.text, escape=False)
        return self._setting.target.detokenize(text) if self._setting.pretokenized else text

    def _images(self, drafts: list[Draft]) -> Images:
        def features(batch: list[int]) -> dict[str, Any]:
            return self._pictures.read([drafts[n].source for n in batch], [drafts[n].image for n in batch])

        return None if self._pictures is None else features
