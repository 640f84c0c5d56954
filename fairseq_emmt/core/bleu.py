"""The one way in which BLEU is set up. `formats.corpus.bleu_tokenizer` chooses its tokeniser."""

from sacrebleu.metrics import BLEU

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.text import squeeze


def bleu_metric(tokenizer: str) -> BLEU:
    """Unsmoothed, as Multi30K is scored, and with no complaint about tokenised text."""
    try:
        return BLEU(tokenize=tokenizer, smooth_method="none", force=True)
    except RuntimeError as error:  # the Japanese and Korean tokenisers are extras of sacrebleu
        raise InputError(f"BLEU's tokeniser {tokenizer}: {squeeze(str(error))}") from None
