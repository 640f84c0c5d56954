"""The one exception that users are meant to see, and how it names a place in a file."""

from collections.abc import Sequence


class Place(int):
    """A number that messages give in the file's own terms, such as `row 3`, where the file has no lines."""

    unit: str

    @classmethod
    def of(cls, unit: str, number: int) -> "Place":
        place = cls(number)
        place.unit = unit
        return place


def where(line: int) -> str:
    return f"{line.unit if isinstance(line, Place) else 'line'} {line}"


def listed(lines: Sequence[int]) -> str:
    """As in `lines 2, 5`."""
    if any(isinstance(line, Place) for line in lines):
        return "; ".join(dict.fromkeys(map(where, lines)))
    return f"lines {', '.join(map(str, dict.fromkeys(lines)))}"


class InputError(ValueError):
    """Something that the user can mend. Commands print the message alone and exit with status 2."""

    @classmethod
    def at(cls, path: object, line: int, cause: str) -> "InputError":
        """An error at a line, counted from 1, of a file."""
        return cls(f"{path}, {where(line)}: {cause}")


DIVERGED = "training has diverged: {}. Lower --lr, raise --warmup-updates or give --clip-norm, and use a new --save-dir"
OUT_OF_MEMORY = "a batch does not fit in the GPU's memory"
