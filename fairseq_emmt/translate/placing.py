"""Putting tags, and spans that the model dropped, where an alignment says that they belong."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable

import numpy as np
import regex

from fairseq_emmt.translate.alignment import Alignment
from fairseq_emmt.translate.segments import Mark, mask

MAX_DEPTH = 50  # of tags inside tags. Deeper ones keep only their order

_PUNCTUATION = regex.compile(r"\p{P}")
_SURE = 0.25  # the least evidence for a pair of tags that is not flagged
_INERTIA = 0.05  # a word without evidence stays outside

# A mark's number, the number of the word that it stands before, and whether it clings to that word.
_Place = tuple[int, int, bool]


def put_back(numbers: list[int], source: str, text: str, alignment: Alignment) -> str:
    """`text` with the masks of these spans, each between the translations of its neighbours."""
    starts, places = [start for start, _ in alignment.source], []
    words = len(alignment.target)
    while words and regex.fullmatch(r"[\p{Sentence_Terminal}…]", text[slice(*alignment.target[words - 1])]):
        words -= 1
    lost = f"[{''.join(map(mask, numbers))}]"
    for run in regex.finditer(f"{lost}(?:[-–/:x]?{lost})*", source):  # "31-27" stays together
        first, last = bisect_left(starts, run.start()), bisect_left(starts, run.end() - 1)
        cut = _cut(alignment.links[:first], alignment.links[last + 1 :], 0, words)
        while 0 < cut < words and not _parted(text, alignment.target, cut):
            cut += 1
        places.append((alignment.target[cut - 1][1] if cut else 0, run.start(), run[0]))
    for place, start, masks in sorted(places, reverse=True):
        space = " " * (not source[start - 1 : start].isalpha())  # as in "jacket™"
        text = f"{text[:place]}{space}{masks}{' ' * (place == 0 and words > 0)}{text[place:]}"
    return regex.sub(" +", " ", text).strip()


def needs_alignment(marks: list[Mark], source: str) -> bool:
    return any(0 < mark.offset < len(source) for mark in marks)


class Tags:
    """Finds each mark's place in `text`. They nest as in the source, and those with no partner keep their order."""

    def __init__(self, marks: list[Mark], source: str, text: str, alignment: Alignment) -> None:
        self._marks, self._source, self._text, self._alignment = marks, source, text, alignment
        self._starts, self._ends = ([word[side] for word in alignment.source] for side in (0, 1))
        self.sure = True
        self._found = self._place(self._outermost(0, len(marks), 0), 0, len(alignment.target), 0)

    def write(self, words: Callable[[str, bool], str]) -> str:
        """`words` writes a stretch of the text, and is told whether it is the first."""
        target, text, parts, position = self._alignment.target, self._text, [], 0
        for number, gap, clings in self._found:
            after = target[gap][0] if gap < len(target) else len(text)
            place = max(position, after if clings else target[gap - 1][1] if gap else 0)
            raw = self._marks[number].raw + " " * self._is_apart(number)
            parts += [words(text[position:place], position == 0), raw]
            position = max(place, after) if self._marks[number].space else place
        return "".join([*parts, words(text[position:], position == 0)])

    def _is_apart(self, number: int) -> bool:
        """Whether it is the last of some marks with a space on both sides, as an icon has."""
        offset, following = self._marks[number].offset, self._marks[number + 1 : number + 2]
        return self._source[offset - 1 : offset + 1] == "  " and all(mark.offset > offset for mark in following)

    def _outermost(self, first: int, end: int, depth: int) -> list[tuple[int, int | None]]:
        """The marks from `first` to `end` that are inside no pair, each with its partner."""
        found = []
        while first < end:
            mark = self._marks[first]
            closing = mark.closed_by if depth < MAX_DEPTH else None
            if closing and not self._source[mark.offset : self._marks[closing].offset].strip():
                closing = None  # it is round no word
            found.append((first, closing))
            first = (closing or first) + 1
        return found

    def _place(self, marks: list[tuple[int, int | None]], low: int, high: int, depth: int) -> list[_Place]:
        """Place these among the target's words from `low` to `high`."""
        links, found, pairs = self._alignment.links, [], []
        for number, closing in marks:
            if closing is not None:
                pairs.append((number, closing))
                continue
            mark = self._marks[number]
            row = bisect_left(self._starts, mark.offset)
            cut = low if row == 0 else high if row == len(links) else _cut(links[:row], links[row:], low, high)
            while mark.space and low < cut < high and not _parted(self._text, self._alignment.target, cut):
                cut += 1
            clings = self._source[mark.offset - 1 : mark.offset] in ("", " ") and not mark.space
            found += [*self._pairs(pairs, low, cut, depth), (number, cut, clings)]
            pairs, low = [], cut
        return found + self._pairs(pairs, low, high, depth)

    def _pairs(self, pairs: list[tuple[int, int]], low: int, high: int, depth: int) -> list[_Place]:
        """Pairs that stand side by side may change places. The one with the most evidence chooses its words first."""
        links, gains = self._alignment.links, {}
        for opening, closing in pairs:
            start, end = self._marks[opening].offset, self._marks[closing].offset
            inside = slice(bisect_right(self._ends, start), bisect_left(self._starts, end))
            gains[opening, closing] = 2 * links[inside].sum(0) - links.sum(0) - _INERTIA  # (target words,)
        placed, free = [], np.zeros(len(self._alignment.target), bool)
        free[low:high] = True
        for (opening, closing), gain in sorted(gains.items(), key=lambda item: -item[1].max(initial=0)):
            first, end = self._words(self._marks[opening].offset, self._marks[closing].offset, gain, free, low, high)
            free[first:end] = False
            inner = self._place(self._outermost(opening + 1, closing, depth + 1), first, end, depth + 1)
            placed.append(((first, end, opening), [(opening, first, end > first), *inner, (closing, end, False)]))
        return [one for _, found in sorted(placed) for one in found]

    def _words(self, start: int, end: int, gain: np.ndarray, free: np.ndarray, low: int, high: int) -> tuple[int, int]:
        """The free words that translate the source from `start` to `end`."""
        source, target, text = self._source, self._alignment.target, self._text
        if start == 0 and end == len(source) and free[low:high].all():
            return low, high
        if not free.any():
            self.sure = False
            return high, high
        best, first, last, total, begun = -np.inf, 0, 0, 0.0, low
        for word in range(low, high):  # the run with the greatest sum
            if not free[word]:
                total, begun = 0.0, word + 1
                continue
            total += gain[word]
            if total > best:
                best, first, last = total, begun, word
            if total < 0:
                total, begun = 0.0, word + 1
        self.sure &= best >= _SURE
        # Punctuation has no evidence of its own, and goes inside if the source has it there.
        joins = [free[word] and _PUNCTUATION.match(text, place) for word, (place, _) in enumerate(target)] + [False]
        while _PUNCTUATION.match(source, start) and joins[first - 1] and not _parted(text, target, first):
            first -= 1
        while _PUNCTUATION.match(source, end - 1) and joins[last + 1] and not _parted(text, target, last + 1):
            last += 1
        return first, last + 1


def _parted(text: str, words: list[tuple[int, int]], gap: int) -> bool:
    """Whether a space stands before this word, or the text has none."""
    return words[gap - 1][1] < words[gap][0] or " " not in text


def _cut(before: np.ndarray, after: np.ndarray, low: int, high: int) -> int:
    """The place among the target's words that best parts the translations of two stretches of the source."""
    lead = np.concatenate([[0], (before.sum(0) - after.sum(0))[low:high].cumsum()])
    return low + int(lead.argmax())
