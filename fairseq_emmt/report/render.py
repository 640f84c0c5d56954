"""`emmt report`: from a folder of runs, or its published form, to text or a page."""

from collections.abc import Sequence
from pathlib import Path

from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.additions import ENTITIES
from fairseq_emmt.formats.outputs import check_output, write_output
from fairseq_emmt.formats.runs import Runs
from fairseq_emmt.report.page import as_page
from fairseq_emmt.report.results import LENGTH, Results, collect
from fairseq_emmt.report.tables import build_notes, build_tables, explanations
from fairseq_emmt.report.text import as_csv, as_latex, as_markdown, as_terminal

_LAYOUTS = {"terminal": as_terminal, "markdown": as_markdown, "latex": as_latex}
_ENDINGS = {".html": "html", ".htm": "html", ".md": "markdown", ".tex": "latex", ".csv": "csv", ".txt": "terminal"}


def render(
    runs: Runs | Path | str,
    form: str | None = None,
    *,
    output: Path | str | None = None,
    sets: Sequence[str] | None = None,
    systems: Sequence[str] | None = None,
    metrics: Sequence[str] | None = None,
    wide: bool = False,
    corpus: Path | str | None = None,
    entities: str | None = None,
) -> str:
    """The report as `terminal` (the default), `markdown`, `latex` or `csv` text.

    An `output` that ends in `.html` gets the page, which shows sources and references if it finds the corpus.
    Any other gets the text, by default in the form that its name ends in.
    """
    path = None if output is None else Path(output)
    ending = _ENDINGS.get(path.suffix.lower()) if path else None
    if path is not None and form is None and ending is None:
        raise InputError(f"{path}: end the name in one of {', '.join(_ENDINGS)}, or give --format")
    if form is not None and form not in (*_LAYOUTS, "csv"):
        raise InputError(f"--format must be one of {', '.join(_LAYOUTS)}, csv, not {form!r}")
    if ending != "html" and (corpus is not None or entities is not None):
        raise InputError("--corpus and --entities are for the page; add -o report.html")
    if path is not None:
        check_output(path, "report")
    runs = runs if isinstance(runs, Runs) else Runs.open(runs)
    results = collect(runs, sets, systems)
    chosen = _choose_metrics(results, metrics)
    text = _as_text(results, form or (ending if ending and ending != "html" else "terminal"), chosen, wide)
    if path is not None:
        ranking = list(filter(results.ranks, chosen))
        content = as_page(results, ranking, runs.corpus(corpus), entities) if ending == "html" else text
        write_output(path, f"{content}\n", "report")
    return text


def _choose_metrics(results: Results, wanted: Sequence[str] | None) -> list[str]:
    known = [*results.scores, ENTITIES]
    present = [m for m in known if m == "bleu" or results.has("entity" if m == ENTITIES else m)]
    chosen = list(dict.fromkeys(metric.lower() for metric in wanted or filter(results.ranks, present)))
    if not results.ranks(next((metric for metric in chosen if metric != ENTITIES), ENTITIES)):
        raise InputError(f"{LENGTH.key} ranks no system, so name a score before it, as in --metrics bleu,{LENGTH.key}")
    for metric in chosen:
        if metric not in known:
            raise InputError(f"--metrics takes {', '.join(known)}, not {metric!r}; `emmt analyze metric` adds others")
        if metric not in present and metric != "chrf":
            raise InputError(f"no run here has {metric} yet; add it with `emmt analyze {metric} RUNS`")
    return chosen


def _as_text(results: Results, form: str, metrics: list[str], wide: bool) -> str:
    if form == "csv":
        return as_csv(results, metrics)
    notes = explanations(results) + build_notes(results, metrics)
    return _LAYOUTS[form](results.plan.title, build_tables(results, metrics, wide), notes)
