"""A source for each real caption, made by the model of the other direction and checked for faithfulness.

A source that lacks some of its caption teaches the next model to invent, and one that says more teaches it to omit.
Unchecked, the two directions hand these faults to each other.
"""

from collections.abc import Sequence

from tqdm import tqdm

from fairseq_emmt.pivot.lexicon import Lexicon
from fairseq_emmt.translate.requests import Request
from fairseq_emmt.translate.translator import Translator

COVERAGE = 0.75
_FAULTS = {"runaway", "repetition", "length", "letter"}
_CHUNK = 4096  # captions


def back_translate(
    translator: Translator, captions: Sequence[str], lexicon: Lexicon | None = None, side: int = 1
) -> list[str | None]:
    """Each caption's translation, or None where that fails. `side` is the captions' language in the lexicon."""
    found: list[str | None] = []
    with tqdm(desc="back-translate", total=len(captions), unit="caption", delay=2) as progress:
        for start in range(0, len(captions), _CHUNK):
            own = captions[start : start + _CHUNK]
            results = translator.run(Request(caption, format="text") for caption in own)
            texts = ["" if _FAULTS.intersection(result.flags) else result.translation for result in results]
            if lexicon is not None:
                both = [lexicon.read(side, own), lexicon.read(1 - side, texts)]
                shares = lexicon.coverage(both[side], both[1 - side])
                texts = [text if share >= COVERAGE else "" for text, share in zip(texts, shares, strict=True)]
            found += [text or None for text in texts]
            progress.update(len(own))
    return found
