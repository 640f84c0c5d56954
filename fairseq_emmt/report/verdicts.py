"""What the tests say, in plain sentences."""

from collections.abc import Sequence

from fairseq_emmt.report.results import BLEU, Cell, Metric, Test

_CONTROLS = {
    "ro": "real objects {} random ones",
    "rw": "real objects {} random words",
    "mlm": "real objects {} a plain mask",
    "shuffled": "the right images {} shuffled ones",
}


def format_p(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def signed(value: float | None, digits: int = 2) -> str:
    return "" if value is None else f"{round(value, digits) + 0.0:+.{digits}f}"  # adding zero turns -0.00 into +0.00


def verdicts(cells: Sequence[Cell], metric: Metric = BLEU, every: bool = False) -> dict[str, str]:
    """For one test set, a sentence on each system that has a control among the cells, by its name.

    Without controls, there is one on the only system that is compared, or on `every` one.
    """
    found = {cell.system.name: text for cell in cells if (text := verdict(cell, cells, metric))}
    controlled = {cell.system.name: found[cell.system.name] for cell in cells if _control(cell, cells, metric)}
    return controlled or (found if every or len(found) == 1 else {})


def verdict(cell: Cell, cells: Sequence[Cell], metric: Metric) -> str | None:
    """None for a system with nothing to be compared with."""
    test, control = cell.tests.get(metric.key), _control(cell, cells, metric)
    if test is None and control is None:
        return None
    sentence = f"On {cell.decoding}, "
    if test is None:
        sentence += f"with {cell.system.label}, "
    else:
        baseline = test.other.system.label
        side = ("above" if test.gain > 0 else "below") + f" {baseline}" + " (lower is better)" * metric.lower_is_better
        size = f"scores {abs(test.gain):.{metric.digits}f} {metric.name} {side}"
        sentence += f"{cell.system.label} {size if round(test.gain, metric.digits) else f'ties with {baseline}'}"
        if test.p_value is None:
            sentence += " (not tested)"
        else:
            sentence += f", {'a' if test.significant else 'not a'} significant difference"
            sentence += f" ({_evidence(cell, test, metric)})"
    if control is not None:
        if test is not None:
            sentence += ", and " if _wins(test, metric) == _wins(control, metric) else ", but "
        verb = "beat" if _wins(control, metric) else "lose to" if control.significant else "do not significantly beat"
        if control.p_value is None:
            verb = "score above" if control.gain > 0 else "do not score above"
        known = _CONTROLS.get(control.other.system.control or "")
        claim = known.format(verb) if known else f"its runs {verb} those of {control.other.system.label}"
        sentence += f"{claim} ({signed(control.gain, metric.digits)} {metric.name}, {_evidence(cell, control, metric)})"
    return f"{sentence}."


def _control(cell: Cell, cells: Sequence[Cell], metric: Metric) -> Test | None:
    """Of those that are shown. Random objects are the closest, since only the objects differ."""
    shown = [test for test in cell.controls.get(metric.key, []) if any(test.other is other for other in cells)]
    return min(shown, key=lambda test: test.other.system.control != "ro", default=None)


def _wins(test: Test, metric: Metric) -> bool:
    return test.significant and (test.gain < 0) == metric.lower_is_better


def _evidence(cell: Cell, test: Test, metric: Metric) -> str:
    text = "not tested" if test.p_value is None else f"p = {format_p(test.p_value)}".replace("= <", "< ")
    return f"{text}, though {reason}" if (reason := doubt(cell, test, metric.key)) else text


def doubt(cell: Cell, test: Test | None, key: str) -> str | None:
    """Why a significant result may still be the noise between seeds, of which the test sees only part."""
    if test is None or not test.significant:
        return None
    ours, theirs = (side.figures[key].spread.values for side in (cell, test.other))
    if min(len(ours), len(theirs)) == 1:
        return "from a single run"
    return None if min(ours) > max(theirs) or max(ours) < min(theirs) else "their seeds overlap"
