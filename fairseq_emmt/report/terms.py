"""What a reader needs to know who has not read the paper: the labels' abbreviations, and what is no test set."""

import re
from collections.abc import Sequence

from fairseq_emmt.report.results import Cell

_TERMS = {
    "SR": "it also learns to rebuild the source with words hidden, by a second decoder",
    "SS": "it also learns to rebuild the source with words hidden, by the same decoder",
    "T": "it also learns to translate a source with words hidden",
    "vo": "the image's own objects stand for the hidden words",
    "ro": "a control, in which random objects stand for the hidden words",
    "rw": "a control, in which random words stand for the hidden words",
    "mlm": "a control, in which one learnt mask stands for the hidden words",
}


def glossary(cells: Sequence[Cell]) -> dict[str, str]:
    """The terms in these labels. One counts only if the system trains so, since `ro` is also Romanian."""
    used = set()
    for cell in cells:
        train = cell.record["train"]
        trained = {str(train.get("--scheme", "SR")).upper(), str(train.get("--filler", "vo")).lower()}
        used |= trained & set(re.findall(r"[^\W_]+", cell.system.label)) if train else set()
    return {term: meaning for term, meaning in _TERMS.items() if term in used}


def rebuilds(cells: Sequence[Cell]) -> bool:
    steps = (cell.record["decode"].get(cell.decoding, {}) for cell in cells)
    return any(step.get("--task") == "multimodal_reconstruction" for step in steps)


def about(cells: Sequence[Cell]) -> str | None:
    """What one decoding is, unless it is the plain translation of a split."""
    name, scores = cells[0].decoding, next((scores for cell in cells for _, scores in cell.runs), None)
    if scores is None or scores.split == name:
        return None
    if not rebuilds(cells):
        return f"{name} is {scores.split} again, decoded with other options."
    return (
        f"{name} is not a test set, but EMMT's second task. In the captions of {scores.split} that have boxes, the "
        "objects' words are hidden, and a system writes the whole caption or its translation. These scores compare "
        "neither with those of the test sets nor across languages."
    )
