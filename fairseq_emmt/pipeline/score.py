"""The stage that translates the held-out pairs with an export, as `emmt translate` will, and scores that."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_emmt.core.bleu import bleu_metric
from fairseq_emmt.evaluate.score import Scorer
from fairseq_emmt.pipeline.export import ExportModel
from fairseq_emmt.pipeline.read import Read
from fairseq_emmt.pipeline.resources import Needs, cores, cpu_flops
from fairseq_emmt.pipeline.run import Stage, Work
from fairseq_emmt.translate.requests import Request
from fairseq_emmt.translate.translator import Translator

logger = logging.getLogger(__name__)

_OPERATIONS = 12  # for each weight and token: a product and a sum, in a beam of five and in a greedy search
_INT8 = 0.6  # of the time of float32
_TOKEN_SECONDS = 2e-4  # what the search costs on one core, however small the model is


@dataclass(frozen=True)
class Score(Stage):
    """Its result has the `scores`, the `translations`, and their `length_ratio` to the references."""

    name, doing = "score", "to score"
    read: Read
    model: ExportModel

    def pairs(self, work: Work) -> list[list[str]]:
        """The held-out sources, and their references."""
        return [self.read.corpus(work).sentences("valid", lang) for lang in self.request.langs]

    def inputs(self, work: Work) -> Any:
        return [work.key(self.model), self.pairs(work)]

    def check(self, work: Work) -> Needs:
        bleu_metric(self.read.corpus(work).bleu_tokenizer(self.request.langs[1]))
        return Needs()

    def seconds(self, work: Work) -> float:
        recipe = self.model.fit.recipe(work)
        tokens = len(self.pairs(work)[0]) * float(recipe.lengths[1].mean())
        operations = _OPERATIONS * recipe.weights * (_INT8 if self.request.int8 else 1)
        return tokens * (operations / cpu_flops() + _TOKEN_SECONDS / cores())

    def make(self, folder: Path, work: Work) -> Any:
        corpus, (sources, references), (source, target) = self.read.corpus(work), self.pairs(work), self.request.langs
        moment = "after training" if self.model.trained else "before training"
        # The corpus has the held-out pairs in its own form, which for an earlier export may be tokenised.
        translator = Translator.load(
            self.model.export(work).root, threads=cores(), pretokenized=corpus.is_tokenized(source)
        )
        results = translator.run(map(Request, sources), f"translate {moment}")
        if failed := [result.error for result in results if result.error]:
            logger.warning(f"{len(failed):,} held-out pairs are scored as empty: {failed[0]}")
        translations = [result.translation for result in results]
        found = Scorer(corpus.root / "text" / f"valid.{target}", references).scores(translations, f"the model {moment}")
        scores = {"bleu": found.bleu, "chrf": found.chrf, "signature": found.signature}
        return {"scores": scores, "translations": translations, "length_ratio": found.hyp_len / found.ref_len}
