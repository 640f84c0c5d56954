"""`emmt train`. Its stages work in a hidden folder, which goes when the export is there and not before."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from fairseq_emmt.core.device import best_device
from fairseq_emmt.errors import InputError
from fairseq_emmt.export.folder import refuse_other_files
from fairseq_emmt.formats.exports import META, Export
from fairseq_emmt.formats.files import hash_value, move_folder, work_area
from fairseq_emmt.formats.meta import write_meta
from fairseq_emmt.formats.steps import up_to_date
from fairseq_emmt.pipeline.plan import Plan, make_plan
from fairseq_emmt.pipeline.request import Request
from fairseq_emmt.pipeline.run import Work
from fairseq_emmt.training.options import Options

logger = logging.getLogger(__name__)

_EXAMPLES = 3


@dataclass(frozen=True)
class Outcome:
    """`before` and `after` hold `bleu`, `chrf` and `signature`; a model from scratch has no `before`.

    `kept` is the one of them that the export is. Each example has a `source`, a `reference` and a `translation`.
    Each pair that was given is among the trained `pairs`, is `held_out`, or is counted in `left_out` under a reason.
    `overlap` is how many held-out pairs repeat a training pair, or nearly do. `precision` is that of training.
    """

    pairs: int
    held_out: int
    before: dict[str, Any] | None
    after: dict[str, Any]
    kept: str
    examples: list[dict[str, str]]
    left_out: dict[str, int] = field(default_factory=dict)
    overlap: int = 0
    precision: str | None = None


def train(
    data: Path | str,
    source_lang: str,
    target_lang: str,
    output: Path | str,
    *,
    pretrained: Path | str | None = None,
    images: Path | str | None = None,
    untranslated: Path | str | None = None,
    valid: Path | str | None = None,
    holdout: int | None = None,
    columns: Sequence[str] | None = None,
    drop_bad_pairs: bool = False,
    allow_missing_images: bool = False,
    options: str = "",
    glossary: Path | str | None = None,
    int8: bool = False,
    overwrite: bool = False,
) -> Outcome:
    """Make the export `output`. `data` is as for `prepare`, and `options` go over those chosen for fairseq-train.

    `pretrained` is a public model or an export. `glossary` and `int8` are as for `export_model`.
    """
    request = Request(
        data,
        (source_lang, target_lang),
        pretrained=str(pretrained) if pretrained else None,
        images=images or None,
        untranslated=untranslated or None,
        valid=valid,
        holdout=holdout,
        columns=tuple(columns or ()),
        drop_bad_pairs=drop_bad_pairs,
        allow_missing_images=allow_missing_images,
        options=Options.parse(options),
        glossary=glossary,
        int8=int8,
    )
    root, plan, settings = Path(output), make_plan(request), request.settings()
    target = root.resolve()
    area = target.with_name(f".{target.name}.training")
    handed_over = area / f"done-{hash_value(settings)[:16]}"
    if (root / META).is_file() and (outcome := _finished(root, settings, overwrite)):
        if handed_over.exists():  # a kill came just before the work was to go
            with work_area(area):
                pass
        return outcome
    refuse_other_files(root, request.paths)
    best_device()  # refuses a GPU that cannot work now, or hides it from the trainer

    with work_area(area):
        for mark in area.glob("done-*"):
            mark.unlink()
        _run(plan, work := Work(area))
        outcome = _outcome(plan, work)
        export = (stage := plan.scores[outcome.kept].model).export(work)
        content = {key: value for key, value in export.meta.items() if key not in ("format", "version")}
        write_meta(export.root / META, "export", content | {"training": {"settings": settings, **asdict(outcome)}})
        refuse_other_files(root, [])  # again, since hours may have passed
        work.forget(stage)
        handed_over.touch()
        move_folder(export.root, target)
    return outcome


def _finished(root: Path, settings: dict[str, Any], overwrite: bool) -> Outcome | None:
    @cache
    def stored() -> dict[str, Any]:
        (export := Export.open(root)).check_files()
        if (record := export.meta.get("training")) is None:
            raise InputError(f"{root} is another export; choose another folder, or replace it with --overwrite")
        # A record that does not say whether --valid was given shows it by the size of its held-out set.
        implied = {"validation pairs": settings["validation pairs"] and record["held_out"]}
        return record | {"settings": implied | record["settings"]}

    if not up_to_date(root, stored, settings, overwrite=overwrite, keep_both="choose another folder"):
        return None
    logger.info(f"{root} is up to date")
    return Outcome(**{key: value for key, value in stored().items() if key != "settings"})


def _run(plan: Plan, work: Work) -> None:
    earlier = set(work.root.iterdir())
    try:
        work.run([plan.read])
        work.check(plan.stages)
    except InputError:  # nothing slow has been done, so a refused command leaves things as it found them
        for folder in set(work.root.iterdir()) - earlier:
            shutil.rmtree(folder)
        raise
    try:
        work.run(plan.stages)
    except (InputError, OSError):
        logger.warning(f"the work so far is kept in {work.root}, and is used again wherever it still fits")
        raise


def _outcome(plan: Plan, work: Work) -> Outcome:
    results, read = {moment: work.result(stage) for moment, stage in plan.scores.items()}, work.result(plan.read)
    scores = {moment: result["scores"] for moment, result in results.items()}
    kept = max(reversed(scores), key=lambda moment: (scores[moment]["bleu"], scores[moment]["chrf"]))
    triples = list(zip(*plan.scores[kept].pairs(work), results[kept]["translations"], strict=True))
    shown = triples[:: -(-len(triples) // _EXAMPLES)]
    too_long = plan.fit.too_long(work, plan.scores["after"].model.export(work).meta["max_positions"])
    left_out = read["left_out"] | {"too long for the model or a batch": too_long}
    return Outcome(
        pairs=plan.fit.recipe(work).amount.pairs - too_long,
        held_out=len(triples),
        before=scores.get("before"),
        after=scores["after"],
        kept=kept,
        examples=[dict(zip(("source", "reference", "translation"), triple, strict=True)) for triple in shown],
        left_out={reason: count for reason, count in left_out.items() if count},
        overlap=read["overlap"],
        precision=work.result(plan.fit)["precision"],
    )
