"""The stage that translates the held-out pairs with an export, as `emmt translate` will, and scores that."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_emmt.core.bleu import bleu_metric, corpus_bleu_tokenizer
from fairseq_emmt.evaluate.score import Scorer
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.pipeline.export import ExportModel
from fairseq_emmt.pipeline.read import Read
from fairseq_emmt.pipeline.resources import Needs, cores, cpu_flops
from fairseq_emmt.pipeline.run import Stage, Work
from fairseq_emmt.translate.models import served_bytes
from fairseq_emmt.translate.requests import Request
from fairseq_emmt.translate.translator import Translator

logger = logging.getLogger(__name__)

_OPERATIONS = 10  # for each weight and token: a product and a sum, in a beam of five
_INT8 = 0.6  # of the time of float32
_TOKEN_SECONDS = 2e-4  # what the search costs on one core, however small the model is


@dataclass(frozen=True)
class Score(Stage):
    """Its result is that of `measure`."""

    name, doing = "score", "to score"
    read: Read
    model: ExportModel

    def pairs(self, work: Work) -> list[list[str]]:
        return self.read.valid(work, self.request.langs)

    def inputs(self, work: Work) -> Any:
        return [work.key(self.model), self.pairs(work)]

    def check(self, work: Work) -> Needs:
        bleu_metric(corpus_bleu_tokenizer(self.read.corpus(work), self.request.langs[1]))
        return Needs()

    def seconds(self, work: Work) -> float:
        recipe = self.model.fit.recipe(work)
        tokens = len(self.pairs(work)[0]) * float(recipe.lengths[1].mean())
        operations = _OPERATIONS * recipe.weights * (_INT8 if self.request.int8 or self.model.held_out else 1)
        return tokens * (operations / cpu_flops() + _TOKEN_SECONDS / cores())

    def make(self, folder: Path, work: Work) -> Any:
        corpus, (sources, references), export = self.read.corpus(work), self.pairs(work), self.model.export(work)
        # The corpus has the held-out pairs in its own form, which for an earlier export may be tokenised.
        pretokenized = corpus.is_tokenized(self.request.langs[0])
        translator = Translator.load(export.root, threads=cores(), pretokenized=pretokenized)
        name = f"the model {'after' if self.model.trained else 'before'} training"
        return measure(translator, [*map(Request, sources)], references, corpus, name, export.root)


def measure(
    translator: Translator, requests: list[Request], references: list[str], corpus: Corpus, name: str, path: Path
) -> dict[str, Any]:
    """The `scores`, the `translations` and their `length_ratio` to the references.

    Also the `speed` in texts a second, and the `bytes` that a server needs of the model, unless that is on the hub.
    """
    translator.warm_up()
    start = time.perf_counter()
    results = translator.run(requests, f"translate with {name}")
    seconds = time.perf_counter() - start
    if failed := [result.error for result in results if result.error]:
        logger.warning(f"{len(failed):,} held-out pairs are scored as empty: {failed[0]}")
    translations = [result.translation for result in results]
    found = Scorer(corpus.root / "text" / f"valid.{translator.languages[1]}", references).scores(translations, name)
    return {
        "scores": {"bleu": found.bleu, "chrf": found.chrf, "signature": found.signature},
        "translations": translations,
        "length_ratio": found.hyp_len / found.ref_len,
        "speed": len(requests) / seconds,
        "bytes": served_bytes(path),
    }
