"""An export's `requirements.txt`: what translating with it needs, on a machine without torch."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from fairseq_emmt import __version__
from fairseq_emmt.formats.exports import REQUIREMENTS
from fairseq_emmt.formats.files import write_lines

_TRANSLATING = "ctranslate2 numpy regex sentencex langcodes babel unicode-rbnf pyspellchecker simplemma tqdm".split()
_OPTIONAL = {"Excel workbooks": "openpyxl defusedxml".split(), "`emmt serve`": "flask waitress py3langid".split()}


def write_requirements(folder: Path, meta: Mapping[str, Any]) -> None:
    """`meta` has the entries `languages` and `ctranslate2` of `export.json`."""
    wheel = f"fairseq_emmt-{__version__}-*.whl"
    if meta["ctranslate2"] is None:
        lines = ["# CTranslate2 cannot run this model, so it needs the full install:", f"#     pip install {wheel}"]
    else:
        lines = ["# The versions that this export was made with. To translate without torch:"]
        lines += [f"#     pip install -r {REQUIREMENTS}", f"#     pip install --no-deps {wheel}"]
        own = sorted({name for settings in meta["languages"].values() for name in _for_text(settings)})
        lines += map(_pinned, [*_TRANSLATING, *own])
        for use, names in _OPTIONAL.items():
            lines += ["", f"# Only for {use}.", *map(_pinned, names)]
    write_lines(folder / REQUIREMENTS, lines)


def _for_text(settings: Mapping[str, Any]) -> Iterator[str]:
    if settings["tokenizer"] == "moses":
        yield "sacremoses"
    if public := settings.get("pretrained"):
        yield "tokenizers" if public["file"].endswith(".json") else "sentencepiece"
    elif settings["subwords"] != "none":
        yield settings["subwords"].replace("_", "-")


def _pinned(name: str) -> str:
    """numpy is left to pip, since its newest release may refuse a server's Python. So is what is not installed here."""
    with suppress(metadata.PackageNotFoundError):
        return name if name == "numpy" else f"{name}=={metadata.version(name)}"
    return name
