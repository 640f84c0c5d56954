"""Signs that an output was not prepared as its reference was, which lowers a score for no fault of the model."""

import re
from collections.abc import Callable, Sequence

_ATTACHED = re.compile(r"\w[.,!?](?: |$)")
_DETACHED = re.compile(r" [.,!?](?: |$)")
# Each pair is one thing, written in two ways.
_SPELLINGS = (("&apos;", "'"), ("&quot;", '"'), (" @-@ ", "-"))


def mismatches(outputs: Sequence[str], references: Sequence[str]) -> list[str]:
    """One sentence for each difference, without its subject, which is the output."""

    def shares(test: Callable[[str], object]) -> tuple[float, float]:
        ours, theirs = (sum(bool(test(line)) for line in lines) / len(lines) for lines in (outputs, references))
        return ours, theirs

    def holding(text: str, without: str = "\n") -> tuple[float, float]:
        return shares(lambda line: text in line.replace(without, ""))

    found = []
    ours, theirs = shares(lambda line: line != line.lower())
    if abs(ours - theirs) > 0.5:
        found.append(f"differs in casing: {ours:.0%} of its lines hold a capital, and {theirs:.0%} of the reference's")
    attached, detached = (ours - theirs for ours, theirs in (shares(_ATTACHED.search), shares(_DETACHED.search)))
    if attached * detached < 0 and min(abs(attached), abs(detached)) > 0.25:
        which = "it is not, and the reference is" if attached > 0 else "it is, and the reference is not"
        found.append(f"differs in tokenisation: by its punctuation, {which} tokenised")
    for special, plain in _SPELLINGS:
        specials, plains = holding(special), holding(plain, special)
        for one, other in ((0, 1), (1, 0)):
            if specials[one] and plains[other] and not specials[other] and not plains[one]:
                mine, yours = (special.strip(), plain) if one == 0 else (plain, special.strip())
                found.append(f"differs in tokenisation: it writes {mine} where the reference writes {yours}")
    return found
