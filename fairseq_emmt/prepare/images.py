"""Finding and opening the images that a corpus names."""

import logging
import os
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import ExifTags, Image, ImageOps
from tqdm import tqdm

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.files import hash_file, hash_value

logger = logging.getLogger(__name__)

MAX_PIXELS = 120_000_000

# Pillow would hand some other formats, such as EPS, to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif", ".jfif")


def image_id(name: str) -> str:
    """An image's name without its suffix, by which tables that give one and tables that do not are joined."""
    return name.rpartition(".")[0] if name.lower().endswith(_SUFFIXES) else name


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path, formats=_FORMATS) as file:
                if file.width * file.height > MAX_PIXELS:
                    raise ValueError(f"{file.width}x{file.height} is over the limit of {MAX_PIXELS:,} pixels")
                yield file
    except Image.UnidentifiedImageError:
        formats = ", ".join(_FORMATS)
        raise InputError(f"{path} is empty, or in none of the formats {formats}; save it as JPEG or PNG") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from None


def image_size(path: Path) -> tuple[int, int]:
    """The width and height of the upright picture."""
    with _opened(path) as file:
        on_its_side = file.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (file.height, file.width) if on_its_side else file.size


def load_image(path: Path) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, and laid on white if it is transparent."""
    with _opened(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith(("I", "F")):
            image = _eight_bits(np.asarray(image))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def _eight_bits(grey: np.ndarray) -> Image.Image:
    """A file of floats or wide integers does not say which value is white, so the values have to.

    It is 1, 255 or 65,535 if they fill a sixteenth of that range and keep near it. Any others are stretched.
    """
    finite = np.isfinite(grey)
    low, high = float(grey.min(where=finite, initial=0)), float(grey.max(where=finite, initial=0))
    usual = next((top for top in (1, 255, 65535) if top / 16 < high < top * 1.25 and low > -top / 4), None)
    black, white = (0, usual) if usual else (low, high)
    levels = (np.nan_to_num(grey.astype(np.float32), nan=black).clip(black, white) - black) / (white - black or 1)
    return Image.fromarray((levels * 255).round().astype(np.uint8))


@dataclass(frozen=True)
class ListedImage:
    """An image file, and the first line of the corpus's list that names it."""

    path: Path
    image_list: Path
    line: int

    def load(self) -> Image.Image:
        try:
            return load_image(self.path)
        except InputError as error:
            raise InputError.at(self.image_list, self.line, str(error)) from None


class ImageFolder:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"{root}: not a folder of images")
        self.root = root
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def _similar(self, name: str) -> list[Path]:
        """The files that have this name in any letter case, with or without an image suffix."""
        listed = PurePosixPath(name)
        if listed.is_absolute() or ".." in listed.parts:
            return []
        folder = self.root / listed.parent
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for entry in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
                key = _nfc(entry).casefold()
                listing.setdefault(key, []).append(entry)
                if key.endswith(_SUFFIXES):
                    listing.setdefault(key.rpartition(".")[0], []).append(entry)
        return [folder / entry for entry in self._listings[folder].get(listed.name.casefold(), [])]

    def find(self, name: str) -> Path | None:
        """The file of this name or, for an id without a suffix, the one image that has it."""
        wanted = PurePosixPath(name).name
        files = [path for path in self._similar(name) if path.is_file()]
        found = [p for p in files if _nfc(p.name) == wanted] or [p for p in files if _nfc(p.stem) == wanted]
        return found[0] if len(found) == 1 else None

    def missing(self, name: str) -> str | None:
        """Why `find` has no file for this name, or None if it has."""
        if self.find(name) is not None:
            return None
        if similar := self._similar(name):
            # This is a slip, not a missing image, so it is never counted and passed over.
            names = " and ".join(path.name for path in similar)
            raise InputError(f"{self.root / name} does not exist, but {names} does; make the names agree")
        return f"no image {name} inside {self.root}"

    def listed(self, corpus: Corpus, split: str) -> dict[str, ListedImage]:
        """The split's images that are in this folder, by their names in the list."""
        found: dict[str, ListedImage] = {}
        for line, name in enumerate(corpus.images(split), 1):
            if name is not None and name not in found and (path := self.find(name)):
                found[name] = ListedImage(path, corpus.image_list(split), line)
        return found


def hash_images(images: dict[str, ListedImage]) -> str:
    return hash_value({name: hash_file(image.path) for name, image in images.items()})


def check_images(images: Iterable[ListedImage]) -> None:
    """Decode everything once, so that a bad file is refused now and not hours into the work."""
    for image in tqdm(list(images), "check images", unit="image", delay=2):
        image.load()


def choose_splits(
    corpus: Corpus, splits: Sequence[str] | None, missing: Callable[[str], str | None], allow_missing: bool
) -> list[str]:
    """The splits to work on. `missing(image)` says what an image lacks, or gives None.

    Unless they were asked for, validation and test splits for which nothing is there are skipped.
    """
    corpus.check_splits(splits or [])
    chosen = []
    for split in dict.fromkeys(splits or corpus.splits):
        named = [(line, name) for line, name in enumerate(corpus.images(split), 1) if name is not None]
        lacking = []
        for line, name in named:
            try:
                if cause := missing(name):
                    lacking.append((line, cause))
            except InputError as error:
                raise InputError.at(corpus.image_list(split), line, str(error)) from None
        if not named and split in corpus.untranslated:  # they are rebuilt all the same, so they need their phrases
            chosen.append(split)
            continue
        nothing = len(lacking) == len(named)
        if nothing and not splits and split != "train":
            logger.warning(f"{split}: skipped, since it has no images or annotations")
            continue
        if not named:
            raise InputError(f"{corpus.image_list(split)} names no image; give `emmt prepare` an image list")
        if lacking and (nothing or not allow_missing):
            advice = "" if nothing else "; --allow-missing-images goes on without them"
            count = f"{len(lacking)} of {len(named)} captions lack their file"
            raise InputError.at(corpus.image_list(split), lacking[0][0], f"{lacking[0][1]} ({count}){advice}")
        if lacking:
            logger.warning(f"{split}: the file is missing for {len(lacking)} of {len(named)} captions")
        chosen.append(split)
    return chosen


def _nfc(name: str) -> str:
    return unicodedata.normalize("NFC", name)
