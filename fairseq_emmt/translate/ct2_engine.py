"""Decoding with CTranslate2."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np

from fairseq_emmt.core.device import choose_device
from fairseq_emmt.formats.exports import SHORTLIST
from fairseq_emmt.translate.ct2_device import ct2_fault
from fairseq_emmt.translate.search import (
    FORCED_SENTENCES,
    NO_SHORTLIST,
    REPEAT_PIECES,
    Hypothesis,
    Images,
    Pieces,
    Search,
    choose,
    length_batches,
)

logger = logging.getLogger(__name__)

BATCH_SENTENCES, _GREEDY_SENTENCES = 32, 64
_MOST_THREADS = 16  # by default. Python's share of the work leaves more of them idle


def _cores() -> int:
    """Those that this process may use, or OMP_NUM_THREADS, as for training."""
    if (given := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(given))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class CT2Engine:
    def __init__(self, folder: Path, max_length: int, search: Search, frame: dict[str, Pieces] | None = None) -> None:
        """`frame` has the pieces `before` and `after` each source, and the `prefix` of each output."""
        self._before, self._after, self._prefix = ((frame or {}).get(key, []) for key in ("before", "after", "prefix"))
        device = choose_device(search.device, ct2_fault)
        threads = search.threads or (min(_cores(), _MOST_THREADS) if device == "cpu" else 1)
        # These models are too small to share between threads, so each thread takes batches of its own.
        self._model = ctranslate2.Translator(str(folder), device, inter_threads=threads, intra_threads=1)
        self._max_length, self._search = max_length, search
        self._shortlist = search.shortlist and (folder / SHORTLIST).is_file()
        if search.shortlist and not self._shortlist:
            logger.warning(NO_SHORTLIST)
        self.vocabulary, self.target_vocabulary = (
            json.loads(next(folder.glob(f"{side}*_vocabulary.json")).read_bytes()) for side in ("s", "[st][ha]")
        )  # shared, or else source and target
        self.target_ids = {piece: number for number, piece in enumerate(self.target_vocabulary)}

    def translate(self, sources: Sequence[Pieces], images: Images = None, repeats: bool = True) -> list[Hypothesis]:
        return self._decode(sources, self._search.beam, repeats=repeats)

    def scores(self, sources: Sequence[Pieces], targets: Sequence[Pieces], images: Images = None) -> list[np.ndarray]:
        forced = [[*self._prefix, *target] for target in targets]
        results = self._model.score_batch(
            self._framed(sources), forced, max_batch_size=FORCED_SENTENCES, max_input_length=0
        )
        return [np.array(result.log_probs[-len(target) - 1 :]) for result, target in zip(results, targets, strict=True)]

    def complete(
        self, sources: Sequence[Pieces], prefixes: Sequence[Pieces], images: Images = None
    ) -> list[Hypothesis]:
        return self._decode(sources, 1, prefixes)

    def distributions(
        self, sources: Sequence[Pieces], targets: Sequence[Pieces], images: Images = None
    ) -> Iterator[np.ndarray]:
        for start in range(0, len(sources), FORCED_SENTENCES):
            batch = slice(start, start + FORCED_SENTENCES)
            forced = [[*self._prefix, *target] for target in targets[batch]]
            options = {"max_decoding_length": max(map(len, forced)) + 1, "min_decoding_length": 0}
            results = self._run(sources[batch], forced, beam_size=1, return_logits_vocab=True, **options)
            for pieces, result in zip(forced, results, strict=True):
                steps = result.logits[0][len(self._prefix) : len(pieces) + 1]
                table = np.stack([np.array(step.to_device(ctranslate2.Device.cpu), np.float32) for step in steps])
                table -= table.max(1, keepdims=True)
                yield table - np.log(np.exp(table).sum(1, keepdims=True))

    def _framed(self, sources: Sequence[Pieces]) -> list[Pieces]:
        return [[*self._before, *source, *self._after] for source in sources]

    def _run(self, sources: Sequence[Pieces], prefixes: list[Pieces], **options: Any) -> list[Any]:
        framed = self._framed(sources)
        return self._model.translate_batch(framed, prefixes if any(prefixes) else None, max_input_length=0, **options)

    def _decode(
        self, sources: Sequence[Pieces], beam: int, prefixes: Sequence[Pieces] = (), repeats: bool = True
    ) -> list[Hypothesis]:
        pending: dict[int, tuple[ctranslate2.AsyncTranslationResult, int]] = {}
        size = _GREEDY_SENTENCES if beam == 1 else BATCH_SENTENCES
        for batch, limit in length_batches(sources, self._max_length, size):
            results = self._run(
                [sources[position] for position in batch],
                [self._prefix + (prefixes[position] if prefixes else []) for position in batch],
                beam_size=beam,
                num_hypotheses=beam,
                length_penalty=0,  # only then does it wait for its likeliest hypothesis to end. `choose` ranks them
                return_scores=True,
                max_decoding_length=limit + len(self._prefix),
                use_vmap=self._shortlist and not prefixes,
                no_repeat_ngram_size=0 if repeats else REPEAT_PIECES,
                asynchronous=True,
            )
            pending |= {position: (result, limit) for position, result in zip(batch, results, strict=True)}
        return [self._best(result.result(), limit) for _, (result, limit) in sorted(pending.items())]

    def _best(self, result: ctranslate2.TranslationResult, limit: int) -> Hypothesis:
        skip = len(self._prefix)
        outputs = (
            Hypothesis(len(pieces) - skip < limit, score, pieces[skip:])
            for pieces, score in zip(result.hypotheses, result.scores, strict=True)
        )
        return choose(outputs, self._search.length_penalty)
