"""An analysis as bar charts, for the terminal and as a page."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from fairseq_emmt.formats.outputs import write_output

_MEASURES = {
    "words_deleted": "deleted a sentence",
    "words_inserted": "inserted a sentence",
    "distance_moved": "distance moved",
    "words_substituted": "substituted a sentence",
}
_TAGS_OF = {"deletion": "deleted", "insertion": "inserted", "reordering": "moved", "substitution": "substituted"}
_WIDTH = 32
PAGE = "page of charts"


class Bar(NamedTuple):
    """`other` marks a bar that is there for comparison."""

    label: str
    value: float
    shown: str
    other: bool = False


class Chart(NamedTuple):
    title: str
    note: str
    bars: list[Bar]

    def share(self, bar: Bar) -> float:
        return abs(bar.value) / (max(abs(other.value) for other in self.bars) or 1)


def heading(analysis: dict[str, Any]) -> str:
    settings = analysis["settings"]
    return (
        f"Paraphrases {settings['set']} of {', '.join(settings['splits'])} ({analysis['captions']:,} captions), "
        f"written by a {' or a '.join(settings['by'])}"
    )


def charts(analysis: dict[str, Any]) -> list[Chart]:
    return [chart for chart in _charts(analysis) if chart.bars]


def _charts(analysis: dict[str, Any]) -> Iterator[Chart]:
    operations, published, settings = (analysis[key] for key in ("operations", "published", "settings"))

    def compared(operation: str, measure: str, label: str, form: str) -> Iterator[Bar]:
        if (value := operations[operation].get(measure)) is not None:
            yield Bar(label, value, form.format(value))
            if measure in published[operation]:
                yield Bar("published", published[operation][measure], form.format(published[operation][measure]), True)

    bars = []
    for operation, found in operations.items():
        authors = [f"{n:,} by a {author}" for author, n in found["authors"].items() if n and author != "missing"]
        share = found["pairs"] / analysis["captions"]
        bars.append(Bar(operation, share, f"{share:.1%}: {', '.join(authors) or 'none'}"))
    yield Chart("Captions with a paraphrase", "", bars)
    bars = [bar for op in operations for bar in compared(op, "length_change", op, "{:+.2f}%")]
    yield Chart("Change in length", "Published: Effendi et al. (2020), on people's paraphrases of Multi30K", bars)
    bars = [bar for op in operations for key, label in _MEASURES.items() for bar in compared(op, key, label, "{:.3f}")]
    yield Chart("Words changed", f"Word links: {settings['aligner'] or 'no aligner is installed'}", bars)
    for operation, found in operations.items():
        bars = [Bar(tag, share, f"{share:.1f}%") for tag, share in found.get("tags", {}).items()]
        note = f"Published: {', '.join(published[operation]['tags'])}. Tagger: {settings['tagger']}"
        yield Chart(f"Parts of speech {_TAGS_OF[operation]}", note, bars)
    for key, title in (("mse", "mean squared error"), ("cosine", "cosine distance")):
        bars = [
            Bar(
                name,
                found[key],
                f"{found[key]:.4f} ± {found[f'{key}_error']:.4f} ({found['pairs']:,} pairs)",
                name == "random",
            )
            for name, found in analysis["meaning"].items()
        ]
        note = f"{settings['model']}, seed {settings['seed']}, ± standard error. Published: all far below random"
        yield Chart(f"From the original in BERT: {title}", note, bars)


def as_text(analysis: dict[str, Any]) -> str:
    lines = [heading(analysis)]
    for chart in charts(analysis):
        lines += ["", chart.title, *filter(None, [chart.note])]
        for bar in chart.bars:
            drawn = ("░" if bar.other else "█") * round(_WIDTH * chart.share(bar))
            lines.append(f"  {bar.label:<24}{drawn:<{_WIDTH}}  {bar.shown}")
    return "\n".join(lines)


def write_page(analysis: dict[str, Any], path: Path | str) -> None:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = templates.get_template("charts.html").render(heading=heading(analysis), charts=charts(analysis))
    write_output(path, f"{page}\n", PAGE)
