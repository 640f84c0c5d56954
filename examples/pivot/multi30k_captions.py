"""Write Multi30K's independent descriptions as the tables that `emmt train` takes: en.csv, de.csv and valid.csv.

    python examples/pivot/multi30k_captions.py MULTI30K work/pivot --images 3500

Training reads task 2's training descriptions alone. Only --pairs reads task 1's training translations.
"""

import argparse
import random
from pathlib import Path

from text_links import link_by_text

from fairseq_emmt.formats.tables import write_table
from fairseq_emmt.formats.text import read_lines


def descriptions(checkout: Path, lang: str) -> dict[str, list[str]]:
    """The five descriptions of each training image."""
    task = checkout / "data" / "task2"
    columns = [read_lines(task / "raw" / f"train.{number}.{lang}.gz") for number in range(1, 6)]
    rows = zip(read_lines(task / "image_splits" / "train_images.txt"), *columns, strict=True)
    return {image: captions for image, *captions in rows}


def translations(checkout: Path, split: str) -> list[tuple[str, ...]]:
    """Task 1's English, German and image."""
    task = checkout / "data" / "task1"
    sides = [read_lines(task / "raw" / f"{split}.{lang}.gz") for lang in ("en", "de")]
    return list(zip(*sides, read_lines(task / "image_splits" / f"{split}.txt"), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, help="of multi30k/dataset")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, help="take this many at random (default: all)")
    parser.add_argument("--photos", type=Path, help="take only the images that this folder has")
    parser.add_argument("--halves", action="store_true", help="give each language its own half of the images")
    parser.add_argument("--shuffled", action="store_true", help="give the German captions other images")
    parser.add_argument("--unlinked", action="store_true", help="name no image")
    parser.add_argument("--by-text", action="store_true", help="name no image, but link captions by their words")
    parser.add_argument("--pairs", type=int, default=0, help="also write this many real pairs, as pairs.csv")
    args = parser.parse_args()

    captions, rng = {lang: descriptions(args.checkout, lang) for lang in ("en", "de")}, random.Random(0)
    images = [image for image in captions["en"] if args.photos is None or (args.photos / image).is_file()]
    images = rng.sample(images, args.images or len(images))
    own = {"en": images[::2], "de": images[1::2]} if args.halves else {"en": images, "de": images}
    args.folder.mkdir(parents=True, exist_ok=True)
    rows = {}
    for lang, described in own.items():
        named = rng.sample(described, len(described)) if args.shuffled and lang == "de" else described
        pairs = zip(described, [""] * len(named) if args.unlinked or args.by_text else named, strict=True)
        rows[lang] = [[caption, name] for image, name in pairs for caption in captions[lang][image]]
    if args.by_text:
        for own_rows in rows.values():  # so that their order, which follows the images, cannot break a tie
            rng.shuffle(own_rows)
        links = link_by_text(*([caption for caption, _ in own_rows] for own_rows in rows.values()))
        for number, ([source], [target]) in enumerate(links):
            rows["en"][source][1] = rows["de"][target][1] = f"link{number}"
    for lang, own_rows in rows.items():
        write_table(args.folder / f"{lang}.csv", [(lang, "image"), *own_rows])
    header = ("en", "de", "image")
    if args.pairs:
        pairs_of_task1 = random.Random(0).sample(translations(args.checkout, "train"), args.pairs)
        write_table(args.folder / "pairs.csv", [header, *pairs_of_task1])
    write_table(args.folder / "valid.csv", [header, *translations(args.checkout, "val")])  # last, as a mark of success


if __name__ == "__main__":
    main()
