"""`emmt score`: BLEU and chrF from sacrebleu, with their signatures."""

import logging
from dataclasses import dataclass
from pathlib import Path

from sacrebleu.metrics import BLEU, CHRF

from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.hypotheses import is_generate_output, read_hypotheses
from fairseq_emmt.formats.corpus import MANIFEST, Corpus, base_language
from fairseq_emmt.formats.text import read_lines, squeeze

logger = logging.getLogger(__name__)

_RAW_TOKENIZERS = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}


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


def score(
    hypotheses: Path | str, reference: Path | str, *, tokenize: str | None = None, subset: bool = False
) -> Scores:
    """Score a file of translations, or fairseq-generate's output, against a reference file.

    Text counts as tokenised already, as Multi30K is scored, unless `tokenize` is given or the reference is in
    a corpus of raw text. `subset` scores only the lines that fairseq-generate decoded.
    """
    found = read_hypotheses(hypotheses)
    references = [squeeze(line) for line in read_lines(Path(reference))]
    if not any(references):
        raise InputError(f"{reference}: no sentences")
    if list(found) != list(range(len(references))):
        # Only fairseq's numbered output says which lines are there.
        part = bool(found) and max(found) < len(references) and is_generate_output(read_lines(Path(hypotheses)))
        if not (part and subset):
            advice = "; if only some were decoded on purpose, add --subset" if part else ""
            raise InputError(f"{hypotheses} has {len(found)} sentences but {reference} has {len(references)}{advice}")
    outputs, references = list(found.values()), [references[number] for number in found]
    if sum(map(_has_subword_marks, outputs)) > sum(map(_has_subword_marks, references)):
        logger.warning(f"{hypotheses} seems to hold subword marks; decode with --post-process to remove them")
    tokenize = tokenize or _default_tokenizer(Path(reference))
    try:
        bleu = BLEU(tokenize=tokenize, smooth_method="none", force=True)
    except RuntimeError as error:  # the Japanese and Korean tokenisers are extras of sacrebleu
        raise InputError(f"--tokenize {tokenize}: {squeeze(str(error))}") from None
    chrf = CHRF()
    result = bleu.corpus_score(outputs, [references])
    return Scores(
        bleu=result.score,
        chrf=chrf.corpus_score(outputs, [references]).score,
        signature=str(bleu.get_signature()),
        chrf_signature=str(chrf.get_signature()),
        sentences=len(outputs),
        precisions=list(result.precisions),
        brevity_penalty=result.bp,
        hyp_len=result.sys_len,
        ref_len=result.ref_len,
    )


def _has_subword_marks(line: str) -> bool:
    return "▁" in line or "@@ " in line


def _default_tokenizer(reference: Path) -> str:
    root, lang = reference.absolute().parent.parent, reference.suffix[1:]
    if reference.absolute().parent.name == "text" and (root / MANIFEST).is_file() and (root / "bin").is_dir():
        languages = Corpus.open(root).manifest["languages"]
        if languages.get(lang, {}).get("tokenizer") == "none":
            return _RAW_TOKENIZERS.get(base_language(lang), "13a")
    return "none"
