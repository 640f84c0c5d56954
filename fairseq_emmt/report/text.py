"""Tables for a terminal, Markdown, LaTeX and a spreadsheet. A user's words stay words in each."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Sequence

from fairseq_emmt.evaluate.additions import ENTITIES
from fairseq_emmt.report.results import ACCURACIES, Results
from fairseq_emmt.report.tables import DOUBT, Table

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "†": r"\dag{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)
_CSV_HEADER = (
    "test_set system label baseline metric mean deviation runs planned_runs gain p_value p_unadjusted published "
    "signature"
)


def as_terminal(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = [_plain(title)]
    for table in tables:
        groups = [name if name != before else "" for before, name in itertools.pairwise(["", *table.groups])]
        lines = _aligned([groups, table.header, *table.rows], table.labels, _plain)
        head, body = lines[0 if any(groups) else 1 : 2], lines[2:]
        rule = ["-" * len(text) for text in head[-1]]
        blocks.append("\n".join([table.title, *("  ".join(row).rstrip() for row in [*head, rule, *body])]))
        blocks.append("\n".join(map(_plain, table.sentences)))
    return "\n\n".join(filter(None, [*blocks, "\n".join(map(_plain, notes))]))


def as_markdown(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """The title is left to the document that the tables go into."""
    blocks = []
    for table in tables:
        header = [f"{group} {heading}".strip() for group, heading in zip(table.groups, table.header, strict=True)]
        head, *body = _aligned([header, *table.rows], table.labels, _markdown)
        rule = ["-" * (len(text) - 1) + ("-" if n < table.labels else ":") for n, text in enumerate(head)]
        rows = "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *body])
        blocks += [f"**{_markdown(table.title)}**", rows, *map(_markdown, table.sentences)]
    return "\n\n".join([*blocks, "\n".join(f"- {_markdown(note)}" for note in notes)])


def as_latex(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Floats to `\\input`, with the notes as comments."""
    lines = [r"% Needs \usepackage{booktabs}.", *(f"% {_plain(note)}" for note in notes)]
    for table in tables:
        columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
        figures = [[*map(_latex, row[: table.labels]), *map(_latex_figure, row[table.labels :])] for row in table.rows]
        for row, systems in zip(figures, table.systems, strict=True):
            row[: len(systems)] = [_plain(system.latex) if system.latex else _latex(system.label) for system in systems]
        header = [re.sub(r"(?<!\S)p$", "$p$", _latex(heading)) for heading in table.header]
        label = re.sub(r"[^A-Za-z0-9_:-]", "-", table.name)
        head, *body = (rf"{' & '.join(row)} \\" for row in _aligned([header, *figures], table.labels, str))
        marks = [DOUBT] if any("†" in text for row in table.rows for text in row[table.labels :]) else []
        caption = " ".join([f"{title}: {table.title}.", *table.sentences, *marks])
        lines += [r"\begin{table*}", r"\centering\small", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        lines += [*_latex_groups(table.groups), head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
        lines += [rf"\caption{{{_latex(caption)}}}", rf"\label{{{label}}}", r"\end{table*}"]
    return "\n".join(lines)


def as_csv(results: Results, metrics: Sequence[str]) -> str:
    """One unrounded row for each test set, system and metric. A missing system has a row with 0 runs."""
    keys = [key for metric in metrics for key in (ACCURACIES if metric == ENTITIES else [metric])]
    writer = csv.DictWriter(output := io.StringIO(), _CSV_HEADER.split(), lineterminator="\n")
    writer.writeheader()
    for cell, key in itertools.product(itertools.chain(*results.cells.values()), keys):
        figure = cell.figures.get(key)
        if figure is None and key not in cell.published and (cell.runs or not cell.planned or key != keys[0]):
            continue
        row = {"test_set": cell.decoding, "system": cell.system.name, "label": cell.system.label, "runs": 0}
        row |= {"baseline": cell.baseline and cell.baseline.system.name, "planned_runs": cell.planned}
        row |= {"metric": f"{key}_accuracy" if key in ACCURACIES else key, "published": cell.published.get(key)}
        if figure is not None:
            row |= {"mean": figure.spread.mean, "deviation": figure.spread.deviation, "runs": len(figure.seeds)}
            row |= {"gain": cell.gain(key), "signature": figure.signature}
        if test := cell.tests.get(key):
            row |= {"p_value": test.p_value, "p_unadjusted": test.unadjusted}
        writer.writerow({name: _no_formula(value) if isinstance(value, str) else value for name, value in row.items()})
    return output.getvalue().removesuffix("\n")


def _aligned(rows: Sequence[Sequence[str]], labels: int, escape: Callable[[str], str]) -> list[list[str]]:
    texts = [[escape(text) for text in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*texts, strict=True)]
    return [[(text.ljust if n < labels else text.rjust)(widths[n]) for n, text in enumerate(row)] for row in texts]


def _plain(text: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$&]|<(?![\d ])", r"\\\g<0>", _plain(text))


def _latex(text: str) -> str:
    return _plain(text).translate(_LATEX)


def _latex_figure(text: str) -> str:
    return re.sub(r"^[-+]", r"$\g<0>$", _latex(text))


def _latex_groups(groups: Sequence[str]) -> list[str]:
    cells, rules, start = [], [], 1
    for name, members in itertools.groupby(groups):
        size = len(list(members))
        cells.append(rf"\multicolumn{{{size}}}{{c}}{{{_latex(name)}}}")
        rules += [rf"\cmidrule(lr){{{start}-{start + size - 1}}}"] if name else []
        start += size
    return [rf"{' & '.join(cells)} \\", " ".join(rules)] if rules else []


def _no_formula(text: str) -> str:
    return re.sub(r"^\s*[=+\-@]", r"'\g<0>", _plain(text))
