"""fairseq's command-line options, as layers in which a later one replaces an earlier one."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fairseq_emmt.errors import InputError

_OPTION = re.compile(r"(--?[A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)
_ALIASES = {"-a": "--arch", "-s": "--source-lang", "-t": "--target-lang", "--max-sentences": "--batch-size"}


@dataclass(frozen=True)
class Options:
    """Each option with its values, in order. One layer may repeat an option."""

    items: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @classmethod
    def parse(cls, text: str | Sequence[str]) -> "Options":
        """A string is split as a shell would, at pasted no-break spaces too. A list is taken word by word."""
        try:
            words = _split(text) if isinstance(text, str) else text
        except ValueError as error:
            raise InputError(f"{error} in the options {text!r}") from None
        items: list[tuple[str, tuple[str, ...]]] = []
        for word in words:
            if match := _OPTION.fullmatch(word):
                items.append((_ALIASES.get(match[1], match[1]), () if match[2] is None else (match[2],)))
            elif items:
                items[-1] = (items[-1][0], (*items[-1][1], word))
            else:
                raise InputError(f"options start with two hyphens, as --lr does, and {word!r} does not")
        return cls(tuple(items))

    def __or__(self, later: "Options") -> "Options":
        return Options(self.without(*later.names).items + later.items)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __str__(self) -> str:
        return shlex.join(self.words)

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.items]

    @property
    def values(self) -> list[str]:
        return [value for _, values in self.items for value in values]

    @property
    def words(self) -> list[str]:
        # argparse would take a separate value such as -1e-3 for an option.
        return [
            word
            for name, values in self.items
            for word in ([f"{name}={values[0]}"] if len(values) == 1 and values[0][:1] == "-" else [name, *values])
        ]

    def get(self, name: str, default: str = "") -> str:
        return next((" ".join(values) for other, values in reversed(self.items) if other == name), default)

    def number(self, name: str, default: float = 0) -> float:
        """A value that is no number counts as absent here; fairseq's parser is the one to refuse it."""
        try:
            return float(self.get(name))
        except ValueError:
            return default

    def only(self, *names: str) -> "Options":
        return Options(tuple(item for item in self.items if item[0] in names))

    def without(self, *names: str) -> "Options":
        return Options(tuple(item for item in self.items if item[0] not in names))

    def map(self, change: Callable[[str], str]) -> "Options":
        return Options(tuple((name, tuple(map(change, values))) for name, values in self.items))

    def table(self) -> dict[str, str | bool]:
        """Each option's values as one string, or True for a flag."""
        return {name: " ".join(self.only(name).values) or True for name in self.names}


def _split(text: str) -> list[str]:
    lexer = shlex.shlex(text.replace("\\\n", " "), posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = f"{lexer.whitespace}\xa0", True, ""
    return list(lexer)
