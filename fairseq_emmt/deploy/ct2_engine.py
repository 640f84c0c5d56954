"""Decoding with CTranslate2."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

import ctranslate2

from fairseq_emmt.deploy.search import (
    GREEDY_MARGIN,
    NO_SHORTLIST,
    Output,
    Pieces,
    Search,
    choose,
    length_batches,
    rescue,
)
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.exports import SHORTLIST

logger = logging.getLogger(__name__)

BATCH_SENTENCES = 32
# CTranslate2 would rank unfinished outputs above finished ones, and drop those. This length penalty keeps them.
_SHORTEST_FIRST = -4


class CT2Engine:
    def __init__(self, folder: Path, max_length: int, search: Search, frame: dict[str, Pieces] | None = None) -> None:
        """`frame` has the pieces `before` and `after` each source, and the `prefix` of each output."""
        self._before, self._after, self._prefix = ((frame or {}).get(key, []) for key in ("before", "after", "prefix"))
        if search.device == "cuda" and not ctranslate2.get_cuda_device_count():
            raise InputError("--device cuda: CTranslate2 finds no GPU")
        # These models are too small to share between threads, so each thread takes batches of its own.
        self._model = ctranslate2.Translator(
            str(folder), search.device, inter_threads=search.threads or 1, intra_threads=1
        )
        self._max_length, self._search = max_length, search
        self._shortlist = search.shortlist and (folder / SHORTLIST).is_file()
        if search.shortlist and not self._shortlist:
            logger.warning(NO_SHORTLIST)
        self.vocabulary = json.loads(next(folder.glob("s*_vocabulary.json")).read_bytes())  # shared, or source

    def translate(self, sources: Sequence[Pieces]) -> list[Output]:
        found = self._decode(sources, self._search.beam)
        if self._search.beam > 1:
            unlikely = [position for position, best in enumerate(found) if best.log_probability < -GREEDY_MARGIN]
            for position, greedy in zip(unlikely, self._decode([sources[n] for n in unlikely], 1), strict=True):
                found[position] = rescue(found[position], greedy)
        return found

    def _decode(self, sources: Sequence[Pieces], beam: int) -> list[Output]:
        pending: dict[int, tuple[ctranslate2.AsyncTranslationResult, int]] = {}
        for batch, limit in length_batches(sources, self._max_length, BATCH_SENTENCES):
            results = self._model.translate_batch(
                [[*self._before, *sources[position], *self._after] for position in batch],
                [self._prefix] * len(batch) if self._prefix else None,
                beam_size=beam,
                num_hypotheses=beam,
                length_penalty=_SHORTEST_FIRST,
                return_scores=True,
                max_input_length=0,
                max_decoding_length=limit + len(self._prefix),
                use_vmap=self._shortlist,
                asynchronous=True,
            )
            pending |= {position: (result, limit) for position, result in zip(batch, results, strict=True)}
        return [self._best(result.result(), limit) for _, (result, limit) in sorted(pending.items())]

    def _best(self, result: ctranslate2.TranslationResult, limit: int) -> Output:
        skip = len(self._prefix)
        outputs = (
            Output(len(pieces) - skip < limit, score * (len(pieces) + 1) ** _SHORTEST_FIRST, pieces[skip:])
            for pieces, score in zip(result.hypotheses, result.scores, strict=True)
        )
        return choose(outputs, self._search.length_penalty)
