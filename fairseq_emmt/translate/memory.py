"""A translation memory: approved translations, which are used as they are."""

from collections.abc import Iterable
from pathlib import Path

from fairseq_emmt.core.tokenizer import normalize
from fairseq_emmt.prepare.captions import CaptionFiles, read_raw_pairs


class Memory:
    """Of two translations of one text, the later counts, since that is how corrections arrive."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self.entries = {key: target for source, target in pairs if (key := normalize(source)) and target.strip()}

    @classmethod
    def read(cls, paths: Iterable[Path], langs: tuple[str, str]) -> "Memory":
        pairs = (pair for path in paths for pair in read_raw_pairs(CaptionFiles.find(path, langs), langs))
        return cls((pair.source, pair.target) for pair in pairs)

    def get(self, text: str) -> str | None:
        """Spacing and invisible characters make no difference."""
        return self.entries.get(normalize(text)) if self.entries else None
