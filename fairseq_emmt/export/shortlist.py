"""The few target pieces worth scoring for a sentence, as CTranslate2's vocabulary map.

The output layer and its softmax are much of a small model's decoding time. CTranslate2 joins the lists of a batch's
sentences, so a translation then depends on its neighbours, and a shortlist is used only when asked for.
"""

import logging
import operator
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.data import Dictionary
from scipy import sparse

from fairseq_emmt.core.bleu import bleu_metric, corpus_bleu_tokenizer
from fairseq_emmt.formats.exports import SHORTLIST
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.translate.ct2_engine import CT2Engine
from fairseq_emmt.translate.search import Search
from fairseq_emmt.translate.trained import Trained

logger = logging.getLogger(__name__)

MAX_TRAINING_PAIRS = 200_000
MIN_VALID_PAIRS, MAX_VALID_PAIRS = 100, 2_000
# BLEU alone is noisy enough to pass a harmful list by luck, so most sentences must also stay as they were.
MAX_BLEU_LOSS, MIN_UNCHANGED = 0.2, 0.75


@dataclass(frozen=True)
class ShortlistSize:
    """The commonest target pieces, which every sentence gets, and those that each source piece adds."""

    common: int
    per_piece: int


SIZES = (ShortlistSize(300, 20), ShortlistSize(1000, 50), ShortlistSize(2000, 100))


class Cooccurrence:
    """Which target pieces go with which source piece, by Dice's coefficient over the sentence pairs."""

    def __init__(
        self, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray], source: Dictionary, target: Dictionary
    ) -> None:
        self._source, self._target = source, target
        has_source, has_target = _incidence(sources, len(source)), _incidence(targets, len(target))
        source_counts, self._target_counts = has_source.sum(0), has_target.sum(0)
        self._dice = (has_source.T @ has_target).tocsr()  # (source pieces, target pieces)
        pairs = self._dice.tocoo()
        self._dice.data = 2 * pairs.data / (source_counts[pairs.row] + self._target_counts[pairs.col])

    def vocabulary_map(self, size: ShortlistSize) -> Iterator[str]:
        """Lines of a source piece, a tab and its target pieces. The first has no source piece, and serves all."""
        source, target, dice = self._source, self._target, self._dice
        common = np.argsort(-self._target_counts, kind="stable")[: size.common]
        yield "\t" + " ".join(target[piece] for piece in common)
        rare = np.ones(len(target), bool)
        rare[common] = False
        for piece in range(source.nspecial, len(source)):
            row = slice(dice.indptr[piece], dice.indptr[piece + 1])
            others, scores = dice.indices[row], dice.data[row]
            others, scores = others[rare[others]], scores[rare[others]]
            chosen = [target[other] for other in others[np.lexsort((others, -scores))[: size.per_piece]]]
            # Names and numbers are copied.
            if source[piece] in target.indices and source[piece] not in chosen:
                chosen.append(source[piece])
            if chosen:
                yield f"{source[piece]}\t{' '.join(chosen)}"


def _incidence(sentences: Sequence[np.ndarray], vocabulary: int) -> sparse.csr_array:
    """(sentences, vocabulary): 1 where a sentence holds a piece."""
    pieces = [np.unique(sentence) for sentence in sentences]
    starts = np.cumsum([0, *map(len, pieces)])
    return sparse.csr_array((np.ones(starts[-1]), np.concatenate(pieces), starts), (len(pieces), vocabulary))


def tune_shortlist(trained: Trained, folder: Path) -> dict[str, Any] | None:
    """Give the CTranslate2 model in `folder` the smallest shortlist that is harmless on the validation set.

    Returns its size and its effect there, or None if the model is left without one.
    """
    corpus, langs = trained.corpus, (trained.source_lang, trained.target_lang)
    sizes = [size for size in SIZES if 2 * size.common <= len(trained.dictionaries[1])]
    if not sizes or "valid" not in corpus.splits or langs[0] == langs[1]:
        return None
    (reader, writer), limits = trained.tokenizers, trained.max_positions
    pairs = zip(*(corpus.sentences("valid", lang)[:MAX_VALID_PAIRS] for lang in langs), strict=True)
    segmented = ((reader.segment(source).pieces, target) for source, target in pairs)
    usable = [(pieces, target) for pieces, target in segmented if 0 < len(pieces) < limits[0]]
    if len(usable) < MIN_VALID_PAIRS:
        logger.info(f"no shortlist: checking one takes {MIN_VALID_PAIRS} validation pairs, and there are {len(usable)}")
        return None
    sources, references = zip(*usable, strict=True)
    metric = bleu_metric(corpus_bleu_tokenizer(corpus, langs[1]))

    def decode(shortlist: bool) -> tuple[list[str], float]:
        engine = CT2Engine(folder, limits[1] - 1, Search(shortlist=shortlist))
        outputs = [writer.merge(output.pieces) for output in engine.translate(sources)]
        return outputs, metric.corpus_score(outputs, [references]).score

    logger.info(f"choosing a shortlist on {len(sources):,} validation sentences")
    full, full_bleu = decode(shortlist=False)
    source_ids, target_ids = (trained.token_ids("train", lang, MAX_TRAINING_PAIRS) for lang in langs)
    table = Cooccurrence(source_ids, target_ids, *trained.dictionaries)
    for size in sizes:
        write_lines(folder / SHORTLIST, table.vocabulary_map(size))
        outputs, bleu = decode(shortlist=True)
        unchanged = sum(map(operator.eq, outputs, full)) / len(full)
        logger.info(
            f"{size.common} common pieces and {size.per_piece} for each source piece: "
            f"BLEU {bleu:.2f} against {full_bleu:.2f}, with {unchanged:.0%} of sentences unchanged"
        )
        if full_bleu - bleu <= MAX_BLEU_LOSS and unchanged >= MIN_UNCHANGED:
            return {**asdict(size), "valid_bleu": bleu, "valid_bleu_without": full_bleu, "unchanged": unchanged}
    (folder / SHORTLIST).unlink()
    return None
