"""The `extract` command, and the options that it shares with `ground`."""

import math
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from fairseq_emmt.cli.parsing import add_command, add_device_option, comma_list, given, refuse_options
from fairseq_emmt.errors import InputError

IMAGE_OPTIONS = ("name", "model", "allow_missing_images", "precision", "overwrite")
_REGION_OPTIONS = ("match", "min_overlap", "labels")


def add_image_options(parser: ArgumentParser, default_model: str) -> None:
    add = parser.add_argument
    add("--splits", nargs="+", type=comma_list, metavar="SPLIT", help="default: all that have images")
    add("--name", help="the name of the new set")
    add("--model", help=f"a hub name or a folder (default: {default_model})")
    add("--allow-missing-images", action="store_true", help="count captions whose file is missing, and go on")
    add("--precision", choices=["auto", "fp32", "bf16"], help="auto takes bf16 where the hardware computes it")
    add_device_option(parser)
    add("--overwrite", action="store_true", help="replace a set of this name that has other settings")


def chosen_splits(args: Namespace) -> list[str] | None:
    return args.splits and [split for group in args.splits for split in group if split]


def add_extract(commands: Any) -> None:
    parser = add_command(
        commands,
        "extract",
        _extract,
        "compute or import features of boxes or whole images",
        "extract corpus --images photos --entities detected",
        "extract corpus --images photos --kind grid",
        "extract corpus --images photos --kind patches --model facebook/dinov2-small",
        "extract corpus --images photos --kind global --model google/siglip2-base-patch16-224 --name siglip",
        "extract corpus --import train-resnet50-avgpool.npy --split train",
        "extract corpus --import npz --entities phrases",
    )
    add = parser.add_argument
    add("corpus", metavar="CORPUS")
    add("--images", metavar="DIR")
    ready = "ready-made features: a .npy file with one row a caption, or a folder with one .npz file an image"
    add("--import", dest="imported", metavar="FILE|DIR", help=ready)
    add("--entities", metavar="NAME", help="one vector for each box of this entity set")
    add("--kind", choices=["regions", "global", "grid", "patches", "classes"], help="default: regions, of boxes")
    add("--batch-size", type=int, metavar="N", help="default: 128 crops on a GPU, 16 on a CPU")
    add_image_options(parser, "timm/resnet50.a1_in1k, and for patches google/vit-base-patch16-224")
    add = parser.add_argument_group("with --import DIR, which holds one .npz file an image").add_argument
    add("--match", choices=["overlap", "label"], help="default: overlap if the phrases have boxes, else label")
    add("--min-overlap", type=float, metavar="IOU", help="default: 0.5")
    add("--labels", metavar="FILE", help="the detector's classes, one a line from 0, with commas between synonyms")


def _extract(args: Namespace) -> None:
    if args.imported is not None and Path(args.imported).is_dir():
        _import_regions(args)
        return
    refuse_options(args, "anything but --import DIR", *_REGION_OPTIONS)

    from fairseq_emmt.prepare.extract import extract
    from fairseq_emmt.prepare.features.arrays import import_array

    splits = chosen_splits(args) or []
    if args.imported is not None:
        computing = ("images", "entities", "model", "precision", "device", "batch_size", "allow_missing_images")
        refuse_options(args, "--import FILE", *computing)
        if len(splits) != 1:
            raise InputError("--import FILE needs --split with the one split whose captions its rows belong to")
        options = given(args, "kind", "name", "overwrite")
        found = {splits[0]: import_array(args.corpus, args.imported, splits[0], **options)}
    elif args.images is None:
        raise InputError("give --images DIR, or --import with ready-made features")
    else:
        options = given(args, "kind", "entities", "batch_size", *IMAGE_OPTIONS)
        found = extract(args.corpus, args.images, splits=splits or None, **options)
    for split, features in found.items():
        print(
            f"{split}: {len(features):,} vectors of width {features.width}, "
            f"for {(features.rows >= 0).sum():,} of {len(features.rows):,} captions{_scaled(features.scale)}"
        )


def _import_regions(args: Namespace) -> None:
    from fairseq_emmt.prepare.regions import import_regions

    refuse_options(args, "a folder of .npz files", "kind", "model", "precision", "device", "batch_size")
    options = given(args, "entities", "images", "name", "allow_missing_images", "overwrite", *_REGION_OPTIONS)
    entities = import_regions(args.corpus, args.imported, splits=chosen_splits(args), **options)
    match = entities.meta["settings"]["match"]
    for split, entry in entities.meta["splits"].items():
        found, candidates = entry["counts"]["boxes"], entry["candidates"]
        print(
            f"{split}: matched {found:,} of {candidates:,} {'boxes' if match == 'overlap' else 'phrases'} by {match} "
            f"({found / candidates:.1%}); vectors of width {entry['width']}, as the set {entities.name}"
            f"{_scaled(entry.get('scale', 1))}"
        )


def _scaled(scale: float) -> str:
    return f"; multiplied by 2^{math.log2(scale):.0f} to fit float16" * (scale != 1)
