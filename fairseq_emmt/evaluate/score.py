"""`emmt score`: BLEU, chrF and TER from sacrebleu, and METEOR from its own program, with their signatures."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from sacrebleu.metrics import CHRF, TER

from fairseq_emmt.core.bleu import bleu_metric, corpus_bleu_tokenizer, guess_bleu_tokenizer
from fairseq_emmt.evaluate.hypotheses import read_outputs
from fairseq_emmt.evaluate.meteor import MeteorProgram, MeteorUnavailable
from fairseq_emmt.evaluate.mismatch import mismatches
from fairseq_emmt.evaluate.significance import ratio
from fairseq_emmt.formats.corpus import MANIFEST, Corpus

logger = logging.getLogger(__name__)

MAX_TER_PAIRS = 100_000  # of an output's words and its reference's. Beyond that, TER takes a minute for one sentence


@dataclass(frozen=True)
class Scores:
    bleu: float
    chrf: float
    signature: str
    chrf_signature: str
    sentences: int
    precisions: list[float]
    brevity_penalty: float
    hyp_len: int
    ref_len: int
    meteor: float | None = None
    meteor_signature: str | None = None
    warnings: list[str] = field(default_factory=list)
    ter: float | None = None
    ter_signature: str | None = None


class Scorer:
    """Scores translations against `references`, which are lines of the file `reference`.

    `lang` is their language, if the file's name does not end in it. `tokenize` replaces the language's tokeniser.
    `meteor` is the folder of Meteor 1.5. `more` has further references, each in step with the first.
    """

    def __init__(
        self,
        reference: Path | str,
        references: list[str],
        lang: str | None = None,
        tokenize: str | None = None,
        meteor: Path | str | None = None,
        more: Sequence[list[str]] = (),
    ) -> None:
        lang = lang or Path(str(reference).removesuffix(".gz").removesuffix(".txt")).suffix[1:]
        self._references = [references, *more]
        self._by_sentence = list(zip(*self._references, strict=True))
        self._meteor: MeteorProgram | None = None
        self._edits: dict[tuple[str, tuple[str, ...]], tuple[int, int]] = {}
        self._tokenizer = tokenize or _tokenizer_for(Path(reference), references, lang)
        unspaced = self._tokenizer in ("zh", "ja-mecab")
        self._ter = TER(normalized=unspaced, asian_support=unspaced)
        if meteor is not None:
            try:
                self._meteor = MeteorProgram(meteor, lang, raw=self._tokenizer != "none")
            except MeteorUnavailable as error:
                logger.warning(f"no METEOR: {error}")

    def scores(self, outputs: list[str], name: object) -> Scores:
        """`name` is for warnings."""
        bleu, chrf, meteor = bleu_metric(self._tokenizer), CHRF(), self._by_meteor(outputs, self._by_sentence)
        result = bleu.corpus_score(outputs, self._references)
        warnings = [f"the output {problem}" for problem in mismatches(outputs, self._references[0])]
        for warning in warnings:
            logger.warning(f"{name}: {warning}")
        return Scores(
            bleu=result.score,
            chrf=chrf.corpus_score(outputs, self._references).score,
            signature=str(bleu.get_signature()),
            chrf_signature=str(chrf.get_signature()),
            sentences=len(outputs),
            precisions=list(result.precisions),
            brevity_penalty=result.bp,
            hyp_len=result.sys_len,
            ref_len=result.ref_len,
            meteor=meteor[1] if meteor else None,
            meteor_signature=meteor[0] if meteor else None,
            warnings=warnings,
            **self.ter(outputs)[0],
        )

    def counts(self, outputs: list[str]) -> np.ndarray:
        """(sentences, 10): what BLEU sums, as the significance tests take it."""
        bleu, pairs = bleu_metric(self._tokenizer), zip(outputs, self._by_sentence, strict=True)
        results = (bleu.corpus_score([output], [[one] for one in wanted]) for output, wanted in pairs)
        return np.array([[one.sys_len, one.ref_len, *one.counts, *one.totals] for one in results], np.int64)

    def ter(self, outputs: list[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """TER's fields of `Scores`, and under `ter` (sentences, 2): the edits, and the reference's length."""
        pairs = list(zip(outputs, self._by_sentence, strict=True))
        size = len if self._ter.asian_support else lambda text: len(text.split())
        if any(size(output) * max(map(size, wanted)) > MAX_TER_PAIRS for output, wanted in pairs):
            logger.warning("no TER, since a sentence has hundreds of words")
            return {}, {}
        for output, wanted in set(pairs) - self._edits.keys():
            found = self._ter.sentence_score(output, wanted)
            # The length is the references' mean, so both are scaled to stay whole.
            self._edits[output, wanted] = round(found.num_edits * len(wanted)), round(found.ref_length * len(wanted))
        counts = np.array([self._edits[pair] for pair in pairs], np.int64)
        values = {"ter": 100 * float(ratio(counts.sum(0))), "ter_signature": str(self._ter.get_signature())}
        return values, {"ter": counts}

    def sentence_scores(self, runs: list[list[str]]) -> tuple[str, list[list[float]]]:
        """The metric's name, and each run's scores from 0 to 1: by METEOR if it can run, and otherwise by chrF."""
        pairs = [list(zip(outputs, self._by_sentence, strict=True)) for outputs in runs]
        unique = list(dict.fromkeys(pair for run in pairs for pair in run))
        if meteor := self._by_meteor(*zip(*unique, strict=True)):
            metric, values = f"METEOR {meteor[0]}", meteor[2]
        else:
            chrf = CHRF()
            values = [chrf.sentence_score(output, wanted).score / 100 for output, wanted in unique]
            metric = f"chrF {chrf.get_signature()}"
        of_pair = dict(zip(unique, values, strict=True))
        return metric, [[of_pair[pair] for pair in run] for run in pairs]

    def _by_meteor(
        self, outputs: Sequence[str], wanted: Sequence[Sequence[str]]
    ) -> tuple[str, float, list[float]] | None:
        """The signature, the score of the whole, and each sentence's. `wanted` has each output's references."""
        if self._meteor is None:
            return None
        signature = self._meteor.signature + f"|nrefs:{len(wanted[0])}" * (len(wanted[0]) > 1)
        try:
            return (signature, *self._meteor.score(outputs, *zip(*wanted, strict=True)))
        except MeteorUnavailable as error:
            logger.warning(f"no METEOR: {error}")
            return None


def score(hypotheses: Path | str, reference: Path | str, *, subset: bool = False, **options: Any) -> Scores:
    """Score a file of translations, or fairseq-generate's output. The `options` are those of `Scorer`."""
    (outputs,), references = read_outputs([hypotheses], reference, subset)
    return Scorer(reference, references, **options).scores(outputs, hypotheses)


def _tokenizer_for(reference: Path, sentences: list[str], lang: str) -> str:
    """A corpus knows whether its text is raw. Of any other file, the `sentences` show it."""
    folder = reference.resolve().parent
    if folder.name == "text" and (folder.parent / MANIFEST).is_file() and (folder.parent / "bin").is_dir():
        corpus = Corpus.open(folder.parent)
        if lang in corpus.manifest["languages"]:
            return corpus_bleu_tokenizer(corpus, lang)
    return guess_bleu_tokenizer(lang, sentences)
