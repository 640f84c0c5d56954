"""What the tests say, in plain sentences."""

from collections.abc import Sequence

from fairseq_emmt.evaluate.significance import ALPHA
from fairseq_emmt.report.results import Cell, Test

_CONTROLS = {
    "ro": "real objects {} random ones",
    "rw": "real objects {} random words",
    "mlm": "real objects {} a plain mask",
    "shuffled": "the right images {} shuffled ones",
}


def format_p(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def signed(value: float | None) -> str:
    return "" if value is None else f"{round(value, 2) + 0.0:+.2f}"  # adding zero turns -0.00 into +0.00


def verdicts(cells: Sequence[Cell]) -> list[str]:
    """For one test set, a sentence on each system that has a control, or else on the only one that is compared."""
    compared = [cell for cell in cells if cell.test]
    return [_verdict(cell) for cell in [c for c in cells if c.control_tests] or compared[: len(compared) == 1]]


def _verdict(cell: Cell) -> str:
    test = cell.test
    # Random objects are the closest control, since only the objects differ.
    control = min(cell.control_tests, key=lambda test: test.other.system.control != "ro", default=None)
    sentence = f"On {cell.decoding}, "
    if test is None:
        sentence += f"with {cell.system.label}, "
    else:
        baseline = test.other.system.label
        size = f"scores {abs(test.gain):.2f} BLEU {'above' if test.gain > 0 else 'below'} {baseline}"
        sentence += f"{cell.system.label} {size if round(test.gain, 2) else f'ties with {baseline}'}, "
        sentence += f"{'a' if test.p_value < ALPHA else 'not a'} significant difference ({_evidence(cell, test)})"
    if control is not None:
        if test is not None:
            sentence += ", and " if _wins(test) == _wins(control) else ", but "
        verb = "beat" if _wins(control) else "lose to" if control.p_value < ALPHA else "do not significantly beat"
        known = _CONTROLS.get(control.other.system.control or "")
        claim = known.format(verb) if known else f"its runs {verb} those of {control.other.system.label}"
        sentence += f"{claim} ({signed(control.gain)} BLEU, {_evidence(cell, control)})"
    return f"{sentence}."


def _wins(test: Test) -> bool:
    return test.gain > 0 and test.p_value < ALPHA


def _evidence(cell: Cell, test: Test) -> str:
    text = f"p = {format_p(test.p_value)}".replace("= <", "< ")
    return f"{text}, though {reason}" if (reason := doubt(cell, test)) else text


def doubt(cell: Cell, test: Test | None) -> str | None:
    """Why a significant result may still be the noise between seeds, of which the test sees only part."""
    if test is None or test.p_value >= ALPHA:
        return None
    ours, theirs = (side.figures["bleu"].spread.values for side in (cell, test.other))
    if min(len(ours), len(theirs)) == 1:
        return "from a single run"
    return None if min(ours) > max(theirs) or max(ours) < min(theirs) else "their seeds overlap"
