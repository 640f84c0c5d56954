"""Decoding with fairseq's own search, for any checkpoint."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary
from fairseq.data.data_utils import collate_tokens
from fairseq.ngram_repeat_block import NGramRepeatBlock
from fairseq.sequence_generator import SequenceGenerator

from fairseq_emmt import register
from fairseq_emmt.core.checkpoint import Checkpoint
from fairseq_emmt.core.device import best_device
from fairseq_emmt.fast.search import BatchedSearch
from fairseq_emmt.formats.exports import CHECKPOINT, Export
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

BATCH_SENTENCES = 64
_GREEDY_MARGIN = math.log(10)


def _rescue(best: Hypothesis, greedy: Hypothesis) -> Hypothesis:
    """fairseq's search stops once `beam` outputs have ended, however unlikely they are.

    A confident model then loses words, so the greedy output is taken if it is both longer and far likelier.
    """
    likelier = greedy.log_probability > best.log_probability + _GREEDY_MARGIN
    return greedy if greedy.ended and likelier and len(greedy.pieces) > len(best.pieces) else best


class _NoRepeats(NGramRepeatBlock):
    """fairseq's own compares the end of its buffer, which is padding, and so blocks nothing."""

    def forward(self, tokens: torch.Tensor, lprobs: torch.Tensor, bsz: int, beam_size: int, step: int) -> torch.Tensor:
        return super().forward(tokens[:, : step + 1], lprobs, bsz, beam_size, step)


class FairseqEngine:
    """Several `models` are an ensemble, with the mean of their probabilities."""

    def __init__(self, models: Sequence[Any], search: Search) -> None:
        self._device = best_device(search.device)
        if search.threads is not None:
            torch.set_num_threads(search.threads)
        if search.shortlist:
            logger.warning(NO_SHORTLIST)
        self._models, self._search = [model.to(self._device).eval() for model in models], search
        self._source, self._target = models[0].encoder.dictionary, models[0].decoder.dictionary
        self._max_length = min(model.max_decoder_positions() for model in models) - 1
        self.vocabulary, self.target_vocabulary = self._source.symbols, self._target.symbols
        self.target_ids = self._target.indices

    @classmethod
    def from_export(cls, export: Export, search: Search) -> "FairseqEngine":
        langs = export.meta["source_lang"], export.meta["target_lang"]
        dictionaries = [Dictionary.load(str(export.checked(f"dict.{lang}.txt"))) for lang in langs]
        register()
        return cls([Checkpoint(export.checked(CHECKPOINT)).translator(dictionaries)], search)

    def translate(self, sources: Sequence[Pieces], images: Images = None, repeats: bool = True) -> list[Hypothesis]:
        outputs: dict[int, Hypothesis] = {}
        for batch, limit in length_batches(sources, self._max_length, BATCH_SENTENCES):
            net_input = self._net_input(sources, batch, images)
            found = self._decode(net_input, self._search.beam, limit, repeats=repeats)
            if self._search.beam > 1 and repeats:
                found = list(map(_rescue, found, self._decode(net_input, 1, limit)))
            outputs.update(zip(batch, found, strict=True))
        return [outputs[position] for position in range(len(sources))]

    def scores(self, sources: Sequence[Pieces], targets: Sequence[Pieces], images: Images = None) -> list[np.ndarray]:
        tables = zip(targets, self.distributions(sources, targets, images), strict=True)
        return [table[range(len(table)), [*map(self._target.index, [*target, "</s>"])]] for target, table in tables]

    def complete(
        self, sources: Sequence[Pieces], prefixes: Sequence[Pieces], images: Images = None
    ) -> list[Hypothesis]:
        outputs: dict[int, Hypothesis] = {}
        for batch, limit in length_batches(sources, self._max_length, 2 * BATCH_SENTENCES, 4096):
            found = self._decode(self._net_input(sources, batch, images), 1, limit, [prefixes[n] for n in batch])
            outputs.update(zip(batch, found, strict=True))
        return [outputs[position] for position in range(len(sources))]

    def distributions(
        self, sources: Sequence[Pieces], targets: Sequence[Pieces], images: Images = None
    ) -> Iterator[np.ndarray]:
        for start in range(0, len(sources), FORCED_SENTENCES):
            batch = list(range(len(sources))[start : start + FORCED_SENTENCES])
            net_input = self._net_input(sources, batch, images)
            tokens = self._tokens(self._target, [["</s>", *targets[position]] for position in batch], False)
            with torch.inference_mode():
                outputs = [model.decoder(tokens, encoder_out=model.encoder(**net_input)) for model in self._models]
                each = [model.get_normalized_probs(one, True) for model, one in zip(self._models, outputs, strict=True)]
                tables = each[0] if len(each) == 1 else torch.stack(each).logsumexp(0) - math.log(len(each))
            for position, table in zip(batch, tables.cpu().numpy(), strict=True):
                yield table[: len(targets[position]) + 1]

    def _tokens(self, dictionary: Dictionary, sentences: Sequence[Pieces], left_pad: bool) -> torch.Tensor:
        """(sentences, length)"""
        rows = [torch.tensor([*map(dictionary.index, pieces)]) for pieces in sentences]
        return collate_tokens(rows, dictionary.pad(), left_pad=left_pad).to(self._device)

    def _net_input(self, sources: Sequence[Pieces], batch: list[int], images: Images) -> dict[str, Any]:
        net_input = {
            "src_tokens": self._tokens(self._source, [[*sources[position], "</s>"] for position in batch], True),
            "src_lengths": torch.tensor([len(sources[position]) + 1 for position in batch]),
            **(images(batch) if images else {}),
        }
        return {name: tensor.to(self._device) for name, tensor in net_input.items()}

    def _decode(
        self, net_input: dict[str, Any], beam: int, limit: int, prefixes: Sequence[Pieces] = (), repeats: bool = True
    ) -> list[Hypothesis]:
        def output(found: dict[str, Any], given: int) -> Hypothesis:
            pieces = [self._target[token] for token in found["tokens"][:-1].tolist()]
            return Hypothesis(
                len(pieces) < limit, float(found["score"] - found["positional_scores"][:given].sum()), pieces
            )

        generator = SequenceGenerator(self._models, self._target, beam, max_len_b=limit, normalize_scores=False)
        if not repeats:
            generator.repeat_ngram_blocker = _NoRepeats(REPEAT_PIECES, use_extension=False)
        forced = self._tokens(self._target, prefixes, False) if prefixes else None
        beams = BatchedSearch.replacing(generator).generate(
            self._models, {"net_input": net_input}, prefix_tokens=forced
        )
        return [
            choose((output(one, len(prefix)) for one in found), self._search.length_penalty)
            for found, prefix in zip(beams, prefixes or [[]] * len(beams), strict=True)
        ]
