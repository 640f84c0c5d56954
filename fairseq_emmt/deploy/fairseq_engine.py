"""Decoding with fairseq's own search, for any checkpoint."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.data.data_utils import collate_tokens
from fairseq.sequence_generator import SequenceGenerator

from fairseq_emmt import register
from fairseq_emmt.core.checkpoint import Checkpoint
from fairseq_emmt.deploy.search import NO_SHORTLIST, Output, Pieces, Search, choose, length_batches, rescue
from fairseq_emmt.errors import InputError
from fairseq_emmt.fast.search import BatchedSearch
from fairseq_emmt.formats.exports import CHECKPOINT, Export

logger = logging.getLogger(__name__)

BATCH_SENTENCES = 64


class FairseqEngine:
    def __init__(self, model: Any, search: Search) -> None:
        if search.device == "cuda" and not torch.cuda.is_available():
            raise InputError("--device cuda: torch finds no GPU")
        if search.threads is not None:
            torch.set_num_threads(search.threads)
        if search.shortlist:
            logger.warning(NO_SHORTLIST)
        self._model, self._search = model.to(search.device), search
        self.vocabulary = model.encoder.dictionary.symbols

    @classmethod
    def from_export(cls, export: Export, search: Search) -> "FairseqEngine":
        langs = export.meta["source_lang"], export.meta["target_lang"]
        dictionaries = [Dictionary.load(str(export.checked(f"dict.{lang}.txt"))) for lang in langs]
        register()
        return cls(Checkpoint(export.checked(CHECKPOINT)).translator(dictionaries), search)

    def translate(self, sources: Sequence[Pieces], images: Callable[[list[int]], dict] | None = None) -> list[Output]:
        """`images` gives the rest of `net_input` for the sources at some positions."""
        source, device, beam = self._model.encoder.dictionary, self._search.device, self._search.beam
        outputs: dict[int, Output] = {}
        for batch, limit in length_batches(sources, self._model.max_decoder_positions() - 1, BATCH_SENTENCES):
            rows = [torch.tensor([*map(source.index, sources[position]), source.eos()]) for position in batch]
            net_input = {
                "src_tokens": collate_tokens(rows, source.pad(), left_pad=True),
                "src_lengths": torch.tensor([len(row) for row in rows]),
                **(images(batch) if images else {}),
            }
            sample = {"net_input": {name: tensor.to(device) for name, tensor in net_input.items()}}
            found = self._decode(sample, beam, limit)
            if beam > 1:
                found = list(map(rescue, found, self._decode(sample, 1, limit)))
            outputs.update(zip(batch, found, strict=True))
        return [outputs[position] for position in range(len(sources))]

    def _decode(self, sample: dict[str, Any], beam: int, limit: int) -> list[Output]:
        def output(found: dict[str, Any]) -> Output:
            pieces = [target[token] for token in found["tokens"][:-1].tolist()]
            return Output(len(pieces) < limit, float(found["score"]), pieces)

        target = self._model.decoder.dictionary
        generator = SequenceGenerator([self._model], target, beam_size=beam, max_len_b=limit, normalize_scores=False)
        beams = BatchedSearch.replacing(generator).generate([self._model], sample)
        return [choose(map(output, found), self._search.length_penalty) for found in beams]
