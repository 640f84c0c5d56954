"""The report as one HTML file that needs no other."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from fairseq_emmt import __version__
from fairseq_emmt.evaluate.additions import ENTITIES, references_in
from fairseq_emmt.evaluate.significance import ALPHA
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.report import charts, tables, terms
from fairseq_emmt.report.results import BLEU, Cell, Metric, Results
from fairseq_emmt.report.sentences import MAX_SENTENCES, collect_sentences, directions
from fairseq_emmt.report.verdicts import doubt, verdict, verdicts

_SYSTEM_KEYS = ("name", "label", "baseline", "control_of")


def as_page(results: Results, metrics: Sequence[str], corpus: Corpus | None, entities: str | None) -> str:
    cells = [cell for row in results.cells.values() for cell in row]
    if corpus is not None:
        _check_corpus(corpus, entities, cells)
    systems = list({cell.system.name: cell for cell in cells if cell.runs}.values())
    scores = tables.scores_among(results, metrics) or [BLEU]
    sentences = {name: collect_sentences(row, corpus, entities) for name, row in results.cells.items()}
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return templates.get_template("page.html").render(
        plan=results.plan,
        version=__version__,
        alpha=ALPHA,
        doubt=doubt,
        colours={cell.system.name: number for number, cell in enumerate(systems)},
        systems=systems,
        metrics=scores,
        sets=[_test_set(results, name, scores, ENTITIES in metrics) for name in results.cells],
        curves=charts.learning_curves(systems),
        notes={first.key: tables.build_notes(results, list(dict.fromkeys([first.key, *metrics]))) for first in scores},
        has_corpus=corpus is not None,
        limit=MAX_SENTENCES,
        data={
            "systems": [{key: getattr(cell.system, key) for key in _SYSTEM_KEYS} for cell in systems],
            "sets": sentences,
            "directions": {name: directions(found) for name, found in sentences.items()},
        },
    )


def _check_corpus(corpus: Corpus, entities: str | None, cells: list[Cell]) -> None:
    """Each of these calls refuses with the reason."""
    if entities is not None:
        EntitySet.open(corpus, entities)
    scored = [scores for cell in cells for _, scores in cell.runs]
    if scored and not any(references_in(corpus, scores) for scores in scored):
        scored[0].references(corpus)


def _view(cells: list[Cell], scores: list[Metric], picked: bool) -> dict[str, Any]:
    """A test set as the first of these metrics sees it. Each language has a table, and so an axis, of its own."""
    metric, first = scores[0], next((cell.lang for cell in cells if cell.runs), "")
    parts: dict[str, list[Cell]] = {}
    for cell in cells:
        parts.setdefault(cell.lang or first, []).append(cell)
    return {
        "metric": metric,
        "tested": any(test.p_value is not None for cell in cells if (test := cell.tests.get(metric.key))),
        "standing": verdicts(cells, metric, picked),
        "verdicts": {cell.system.name: text for cell in cells if (text := verdict(cell, cells, metric))},
        "parts": [
            (lang, rows, tables.score_columns(rows, scores), charts.score_axis(rows, metric))
            for lang, rows in parts.items()
        ],
    }


def _test_set(results: Results, name: str, scores: list[Metric], entities: bool) -> dict[str, Any]:
    cells = results.cells[name]
    counted = tables.entity_rows(cells) if entities else []
    return {
        "name": name,
        "about": terms.about(cells),
        "rebuilds": terms.rebuilds(cells),
        "glossary": terms.glossary(cells),
        "views": [_view(cells, list(dict.fromkeys([metric, *scores])), results.picked) for metric in scores],
        "baselines": tables.shows_baselines(cells),
        "cut": any(scores.values["sentences"] > MAX_SENTENCES for cell in cells for _, scores in cell.runs),
        "entity_cells": counted,
        "entity_columns": tables.entity_columns(counted),
        "entity_axis": charts.entity_axis(counted),
    }
