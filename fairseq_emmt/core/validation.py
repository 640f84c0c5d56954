"""Validation BLEU, on the text that `emmt score` would see."""

import json
import logging
from argparse import Namespace
from typing import Any

from fairseq import metrics
from fairseq.data import Dictionary, data_utils, encoders
from sacrebleu.metrics.bleu import BLEU, BLEUScore

from fairseq_emmt.core.bleu import bleu_metric, bleu_tokenizer
from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.formats.corpus import Corpus

logger = logging.getLogger(__name__)


class ValidationBLEU:
    """It follows the corpus's own subwords and tokenisation, unless fairseq's `--eval-*` options say otherwise."""

    def __init__(self, cfg: Any, corpus: Corpus, lang: str, dictionary: Dictionary) -> None:
        self.cfg, self.dictionary, self.tokenizer = cfg, dictionary, Tokenizer.of(corpus, lang)
        self.search_options = Namespace(**json.loads(cfg.eval_bleu_args))
        detokenizer = Namespace(tokenizer=cfg.eval_bleu_detok, **json.loads(cfg.eval_bleu_detok_args))
        self.detokenizer = encoders.build_tokenizer(detokenizer)
        tokenized = corpus.is_tokenized(lang) and cfg.eval_bleu_detok == "space"
        self.metric = bleu_metric(bleu_tokenizer(lang, tokenized or cfg.eval_tokenized_bleu))

    def score(self, outputs: list[list[int]], references: list[list[int]]) -> BLEUScore:
        # Two names for the unknown word, so that it never matches.
        found, wanted = self._text(outputs, "UNKNOWNOUTPUT"), self._text(references, "UNKNOWN")
        if self.cfg.eval_bleu_print_samples:
            logger.info(f"example hypothesis: {found[0]}")
            logger.info(f"example reference: {wanted[0]}")
        return self.metric.corpus_score(found, [wanted])

    def _text(self, sentences: list[list[int]], unknown: str) -> list[str]:
        words = self.dictionary
        symbols, silent = [*words.symbols], {words.bos(), words.pad(), words.eos()}
        symbols[words.unk()] = unknown
        lines = (self._merge([symbols[token] for token in tokens if token not in silent]) for tokens in sentences)
        return [self.detokenizer.decode(line) if self.detokenizer else line for line in lines]

    def _merge(self, pieces: list[str]) -> str:
        marks = self.cfg.eval_bleu_remove_bpe
        # fairseq's bare --eval-bleu-remove-bpe means "@@ ", which would leave SentencePiece's marks in.
        if marks is None or (marks in ("@@ ", "sentencepiece") and self.tokenizer.settings["subwords"] != "none"):
            return self.tokenizer.merge(pieces)
        return data_utils.post_process(" ".join(pieces), marks)


def log_bleu(logs: list[dict[str, Any]]) -> None:
    """If every output is empty, fairseq logs no BLEU and then fails to select a checkpoint by it."""
    if any("_bleu_ref_len" in log for log in logs):
        metrics.log_derived("bleu", _from_meters)


def _from_meters(meters: Any) -> float:
    if "_bleu_counts" not in meters:
        return 0.0
    counts, totals, found, wanted = (meters[f"_bleu_{n}"].sum for n in ("counts", "totals", "sys_len", "ref_len"))
    return round(BLEU.compute_bleu(list(counts), list(totals), int(found), int(wanted), "exp").score, 2)
