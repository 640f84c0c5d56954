"""What the lexicon learns from the tables that multi30k_captions.py wrote, and what that costs. No model is trained.

    python examples/pivot/measure_lexicon.py work/pivot 300x5 3500x1 3500x5

Each size is images x captions an image. `right` is the share of the validation sources' words, from English and from
German, whose first translation is in the reference. It leaves out grammar, and counts an unknown word as wrong.
"""

import resource
import sys
import time
from pathlib import Path

from fairseq_emmt.formats.tables import read_table
from fairseq_emmt.pivot.evidence import measure_signal
from fairseq_emmt.pivot.lexicon import Captions, Lexicon
from fairseq_emmt.pivot.links import Link, link
from fairseq_emmt.pivot.mining import mine
from fairseq_emmt.pivot.words import split

LANGS = ("en", "de")


def columns(path: Path, names: tuple[str, str]) -> list[list[str]]:
    rows = read_table(path, list(names))
    return [[row.cells[name] for row in rows] for name in names]


def share_right(lexicon: Lexicon, side: int, valid: list[list[str]]) -> float:
    best, words, right = lexicon.translations(side, 1), lexicon.captions.sides[side], []
    for source, reference in zip(valid[side], valid[1 - side], strict=True):
        wanted = set(split(reference.lower()))
        right += [
            word in best and best[word][0][0] in wanted for word in words.read(source) if not words.is_grammar(word)
        ]
    return sum(right) / len(right)


def main(folder: Path, sizes: list[str]) -> None:
    texts, images = zip(*(columns(folder / f"{lang}.csv", (lang, "image")) for lang in LANGS), strict=True)
    every_link, valid = link(*images), columns(folder / "valid.csv", LANGS)
    for size in sizes:
        (count, each), start = map(int, size.split("x")), time.process_time()
        sides = ([texts[side][n] for one in every_link[:count] for n in one[side][:each]] for side in (0, 1))
        links = [Link(*[list(range(first, first + each))] * 2) for first in range(0, count * each, each)]
        signal, lexicon = measure_signal(captions := Captions(*sides), links), Lexicon.learn(captions, links)
        print(
            f"{size}: match {signal.accuracy:.0%}{' (refused)' * (not signal.is_real)},",
            f"{len(lexicon.glossary())} terms, {len(mine(lexicon, links))} mined pairs,",
            f"right {share_right(lexicon, 0, valid):.0%} and {share_right(lexicon, 1, valid):.0%},",
            f"{time.process_time() - start:.0f} s,",
            f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
