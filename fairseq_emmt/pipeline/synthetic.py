"""The stages of one model that learns from synthetic pairs: making those, and training on them."""

import functools
import logging
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_emmt.pipeline import sizing
from fairseq_emmt.pipeline.captions import ChooseSubwords, write_pairs
from fairseq_emmt.pipeline.export import ExportModel
from fairseq_emmt.pipeline.fit import HARMLESS, Fit
from fairseq_emmt.pipeline.lexicon import LearnLexicon
from fairseq_emmt.pipeline.read import Read
from fairseq_emmt.pipeline.recipe import Recipe, recipe_for, training_lengths
from fairseq_emmt.pipeline.request import named_files
from fairseq_emmt.pipeline.resources import cores, cpu_flops
from fairseq_emmt.pipeline.run import Work
from fairseq_emmt.pivot.back_translation import back_translate
from fairseq_emmt.pivot.gloss import Glosser
from fairseq_emmt.training.options import Options
from fairseq_emmt.translate.translator import Translator

logger = logging.getLogger(__name__)

TAG = "BT: "  # marks a synthetic source beside real pairs (Caswell et al. 2019). Any model can read it
_MINED_REPEATS, _REAL_SHARE, _MOST_REPEATS = 2, 0.25, 8
_TOKEN_SECONDS = 1.5e-4  # to back-translate, on one core
_OPERATIONS = 12  # for each weight and target token, with all that is not a product
_START_SECONDS = 15

Pairs = list[tuple[str, str]]


@dataclass(frozen=True)
class MakePairs(Read):
    """A corpus whose targets are all real text. Its result counts its pairs by kind.

    `reverse` is the model that back-translates, and `number` this one's place among the models, from 1.
    """

    name, doing = "pairs", "to make pairs"
    subwords: ChooseSubwords
    links: LearnLexicon | None
    reverse: ExportModel | None
    number: int
    real_only: bool = False

    def lengths(self, work: Work) -> np.ndarray:
        """(2, pairs): as for a recipe. Until the pairs are made, each source is taken to be as long as its target."""
        if work.is_done(self):
            return training_lengths(self.corpus(work))
        lang, texts = self.request.langs[1], self.subwords.captions.texts(work)
        captions, real = np.split(self.subwords.lengths(work, lang), [len(texts.captions[lang])])
        drawn = captions[: self.request.captions_per_model] if self.links or self.reverse else captions[:0]
        return np.tile(np.append(drawn, real), (2, 1))

    def share(self, work: Work) -> float:
        """Of the target language's captions, which this model draws."""
        captions = len(self.subwords.captions.texts(work).captions[self.request.langs[1]])
        return min(1, (self.request.captions_per_model or np.inf) / max(1, captions))

    def is_synthetic(self, work: Work) -> bool:
        return bool(work.result(self).keys() - {"real"}) if work.is_done(self) else bool(self.links or self.reverse)

    def inputs(self, work: Work) -> Any:
        makers = [stage and work.key(stage) for stage in (self.links, self.reverse)]
        place = [self.request.langs, self.number, self.real_only, self.share(work)]
        return [self.subwords.captions.content(work), self.subwords.start(), makers, place]

    def seconds(self, work: Work) -> float:
        return _TOKEN_SECONDS * float(self.lengths(work)[1].sum()) / cores() if self.reverse else 0

    def make(self, folder: Path, work: Work) -> Any:
        langs, texts, vocabulary = (
            self.request.langs,
            self.subwords.captions.texts(work),
            self.subwords.vocabulary(work),
        )
        real: Pairs = list(zip(texts.real[langs[0]], texts.real[langs[1]], strict=True))
        made = self._synthetic(work)
        pairs = [pair for kind, own in made.items() for pair in own * (_MINED_REPEATS if kind == "mined" else 1)]
        if real:
            repeats = int(np.clip(round(_REAL_SHARE * len(pairs) / len(real)), 1, _MOST_REPEATS))
            pairs = [(TAG + source, target) for source, target in pairs] + repeats * real
        pairs = [pair for pair in pairs if not any(map(vocabulary.length_fault, langs, pair))]
        write_pairs(folder, langs, vocabulary, train=pairs, valid=pairs[:1])  # fairseq loads a split that it never uses
        counts = {kind: len(own) for kind, own in {**made, "real": real}.items() if own}
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        logger.info(f"model {self.number}, {langs[0]} to {langs[1]}, learns from these pairs: {kinds}")
        return counts

    def _synthetic(self, work: Work) -> dict[str, Pairs]:
        (source, target), texts = self.request.langs, self.subwords.captions.texts(work)
        side, share, draw = self.subwords.request.langs.index(target), self.share(work), random.Random(self.number)
        captions = [caption for caption in dict.fromkeys(texts.captions[target]) if draw.random() < share]
        lexicon, made = self.links.lexicon(work) if self.links else None, dict[str, Pairs]()
        sources: list[str | None] = [None] * len(captions)
        if self.reverse:
            translator = Translator.load(self.reverse.export(work).root, beam=1, threads=cores())
            sources = back_translate(translator, captions, lexicon, side)
            made["back-translated"] = [(one, other) for one, other in zip(sources, captions, strict=True) if one]
        if self.links and lexicon:
            # Dropping a caption whose translation failed would drop the rare words, which most need teaching.
            gloss = Glosser(lexicon, side, self.number)
            made["glossed"] = [(gloss(other), other) for one, other in zip(sources, captions, strict=True) if not one]
            places = [one for one in work.result(self.links)["mined"] if draw.random() < share]
            made["mined"] = [(texts.captions[source][n[1 - side]], texts.captions[target][n[side]]) for n in places]
        return made


@dataclass(frozen=True)
class FitPairs(Fit):
    """It trains on from `start`, if there is one. Only those of the `last_round` learn titles and placeholders."""

    read: MakePairs
    start: "FitPairs | None"
    last_round: bool

    def recipe(self, work: Work) -> Recipe:
        return _remembered(self, work, work.is_done(self.read))

    def choose_recipe(self, work: Work) -> Recipe:
        request, pairs, texts = self.request, self.read, self.read.subwords.captions.texts(work)
        lengths, options = pairs.lengths(work), Options()
        if request.pretrained is None:
            most = max(len(texts.training(lang)) for lang in request.langs)
            options = sizing.for_captions(min(most, request.captions_per_model or most))
            if pairs.real_only:
                options |= sizing.for_real_pairs(lengths.shape[1])
            elif pairs.is_synthetic(work):
                options |= sizing.for_synthetic(sizing.amount_of(lengths), pairs.share(work))
        elif texts.real[request.langs[0]] and not pairs.real_only:  # the real pairs follow
            options = Options.parse("--max-epoch 1")
        recipe = recipe_for(replace(request, options=options | request.options), pairs.subwords.corpus(work), lengths)
        options = recipe.options if self.last_round else recipe.options.without("--augment", "--stand-ins")
        if self.start:
            name = "--init-from" if "--init-from" in options else "--finetune-from-model"
            options |= Options.parse([name, str(self.start.checkpoint(work))])
        return replace(recipe, options=options)

    def inputs(self, work: Work) -> Any:
        options = self.request.options
        settings = [options.without(*HARMLESS).table(), named_files(options), self.last_round]
        return [work.key(self.read), self.start and work.key(self.start), settings]

    def seconds(self, work: Work) -> float:
        """By the processor's speed, since there are no pairs yet for a trial."""
        recipe = self.recipe(work)
        tokens = recipe.amount.tokens * recipe.args.max_epoch
        return _START_SECONDS + _OPERATIONS * recipe.weights * tokens / cpu_flops()


@functools.lru_cache(maxsize=4)
def _remembered(fit: FitPairs, work: Work, pairs_are_made: bool) -> Recipe:
    return fit.choose_recipe(work)
