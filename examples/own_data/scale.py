#!/usr/bin/env python3
"""Generates a corpus, and measures the processor time and peak memory of each step that runs no network.

example: scale.py work --captions 290000 --regions 800000
"""

import argparse
import itertools
import os
import random
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

CAPTIONS_AN_IMAGE, BOXES_AN_IMAGE, WORD_TYPES, SHOWN = 5, 36, 50_000, 12
STEPS = {
    "prepare": "emmt prepare corpus -s en -t de --train captions.tsv --holdout {holdout}",
    "prepare, rerun": "emmt prepare corpus -s en -t de --train captions.tsv --holdout {holdout}",
    "prepare --from-bin": "emmt prepare adopted -s en -t de --from-bin corpus/bin",
    "ground --boxes": "emmt ground corpus --boxes boxes.tsv --spacy-model blank:en",
    "extract --import": "emmt extract corpus --import npz",
    "extract --import, rerun": "emmt extract corpus --import npz",
    "show": "emmt show corpus --images images --entities matched -o page.html",
    "score": "emmt score corpus/text/valid.de --ref corpus/text/valid.de",
    "training, to its first update": "fairseq-train corpus/bin --user-dir fairseq_emmt --task emmt_multitask "
    "--arch emmt_transformer --criterion label_smoothed_cross_entropy --optimizer adam --max-tokens 2000 "
    "--max-update 1 --disable-validation --no-save --num-workers 0",
}


def generate(folder: Path, captions: int, regions: int, width: int) -> None:
    """Captions of 8 to 18 invented words with a natural spread of frequencies, their boxes, and a detector's files."""
    rng, arrays = random.Random(0), np.random.default_rng(0)
    syllables = [first + second for first in "bdfgklmnprstwz" for second in "aeiou"]
    words = [["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(WORD_TYPES)] for _ in range(2)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, WORD_TYPES + 1)))
    for name in ("npz", "images"):
        (folder / name).mkdir(parents=True)
    with (folder / "captions.tsv").open("w") as pairs, (folder / "boxes.tsv").open("w") as table:
        print("image\ten\tde", file=pairs)
        print("image\ten\tphrase\tleft\ttop\tright\tbottom\timage_width\timage_height", file=table)
        for line in range(captions):
            image = line // CAPTIONS_AN_IMAGE
            if line % CAPTIONS_AN_IMAGE == 0:
                corners = arrays.integers(0, 200, (BOXES_AN_IMAGE, 2))
                boxes = np.hstack([corners, corners + arrays.integers(20, 200, (BOXES_AN_IMAGE, 2))])
                features = arrays.random((BOXES_AN_IMAGE, width), np.float32)
                np.savez(folder / f"npz/{image}.npz", boxes=boxes, features=features, image_width=500, image_height=400)
                if image < SHOWN:
                    Image.new("RGB", (500, 400), "grey").save(folder / f"images/{image}.jpg")
            ranks = rng.choices(range(WORD_TYPES), cum_weights=weights, k=rng.randint(8, 18))
            source, target = ([side[rank] for rank in ranks] for side in words)
            caption = " ".join(source).capitalize() + "."
            print(image, caption, " ".join(target).capitalize() + ".", sep="\t", file=pairs)
            for n in range((line + 1) * regions // captions - line * regions // captions):
                phrase = " ".join(source[2 * n : 2 * n + 2])
                print(image, caption, phrase, *boxes[rng.randrange(BOXES_AN_IMAGE)], 500, 400, sep="\t", file=table)


def measure(command: str, folder: Path) -> tuple[float, float]:
    """Processor seconds and peak resident megabytes."""
    with (folder / "steps.log").open("a") as log:
        process = subprocess.Popen(shlex.split(command), cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`{command}` failed; see {folder / 'steps.log'}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--captions", type=int, default=290_000)
    parser.add_argument("--regions", type=int, default=800_000, help="at most four a caption")
    parser.add_argument("--width", type=int, default=16, help="of a region's vector")
    args = parser.parse_args()
    if args.work.exists() or not 0 < args.regions <= 4 * args.captions:
        parser.error("the folder must be new, and a caption has room for four regions")
    os.environ["PATH"] = f"{os.environ['PATH']}{os.pathsep}{Path(sys.executable).parent}"
    generate(args.work, args.captions, args.regions, args.width)
    print(f"{'step':<32}{'CPU s':>8}{'peak MB':>10}")
    for name, command in STEPS.items():
        seconds, megabytes = measure(command.format(holdout=args.captions // 29 + 1), args.work)
        print(f"{name:<32}{seconds:>8.1f}{megabytes:>10,.0f}", flush=True)


if __name__ == "__main__":
    main()
