"""`emmt train`. Its stages work in a hidden folder, which goes when the export is there and not before."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from fairseq_emmt.core.device import best_device
from fairseq_emmt.errors import InputError
from fairseq_emmt.export.folder import refuse_other_files
from fairseq_emmt.formats.exports import META, Export
from fairseq_emmt.formats.files import hash_value, move_folder, work_area
from fairseq_emmt.formats.meta import write_meta
from fairseq_emmt.formats.outputs import check_output
from fairseq_emmt.formats.steps import up_to_date
from fairseq_emmt.formats.tables import write_table
from fairseq_emmt.pipeline.export import ExportModel
from fairseq_emmt.pipeline.outcome import Outcome, gather_outcome, stored_outcome
from fairseq_emmt.pipeline.plan import Plan, StudentPlan, SyntheticPlan, make_plan
from fairseq_emmt.pipeline.request import Request
from fairseq_emmt.pipeline.run import Work
from fairseq_emmt.training.options import Options
from fairseq_emmt.translate.models import model_files

logger = logging.getLogger(__name__)


def train(
    data: Path | str | None,
    source_lang: str,
    target_lang: str,
    output: Path | str,
    *,
    pretrained: Path | str | None = None,
    images: Path | str | None = None,
    untranslated: Path | str | None = None,
    untranslated_target: Path | str | None = None,
    valid: Path | str | None = None,
    holdout: int | None = None,
    columns: Sequence[str] | None = None,
    drop_bad_pairs: bool = False,
    allow_missing_images: bool = False,
    options: str = "",
    reverse_options: str | None = None,
    rounds: int | None = None,
    captions_per_model: int | None = None,
    allow_weak_links: bool = False,
    teacher: Path | str | None = None,
    teacher_beam: int | None = None,
    rerank: bool = False,
    glossary: Path | str | None = None,
    int8: bool | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Make the export `output`. `data` is as for `prepare`, and `options` go over those chosen for fairseq-train.

    `pretrained` is a public model or an export. `teacher` is whatever `Translator.load` opens. `int8` is by default
    taken if the held-out pairs show no loss. With `untranslated_target` it also writes what `beside` names. With
    that or a `teacher`, `data` may be None.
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
        untranslated_target=untranslated_target or None,
        rounds=rounds,
        captions_per_model=captions_per_model,
        reverse_options=Options.parse(reverse_options) if reverse_options else None,
        allow_weak_links=allow_weak_links,
        teacher=str(teacher) if teacher else None,
        teacher_beam=teacher_beam,
        rerank=rerank,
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
    if request.teacher and any(file.resolve().is_relative_to(target) for file in model_files(Path(request.teacher))):
        raise InputError(f"the student would replace its teacher in {root}; choose another folder")
    refuse_other_files(root, request.paths)
    best_device()  # refuses a GPU that cannot work now, or hides it from the trainer

    with work_area(area):
        for mark in area.glob("done-*"):
            mark.unlink()
        if isinstance(plan, SyntheticPlan):
            _check_beside(root, plan, settings, overwrite)
        _run(plan, work := Work(area))
        outcome = gather_outcome(plan, work)
        if isinstance(plan, SyntheticPlan):
            _write_beside(root, plan, work, settings, overwrite)
        _hand_over(plan.exports[outcome.kept], work, {"settings": settings, **asdict(outcome)}, root, handed_over)
    return outcome


def beside(output: Path | str) -> tuple[Path, Path]:
    """The reverse model and the lexicon. They lie outside the export, which may not be edited and is deployed whole."""
    root = Path(output) if Path(output).name not in ("", "..") else Path(output).resolve()
    return root.with_name(f"{root.name}.reverse"), root.with_name(f"{root.name}.lexicon.csv")


def _check_beside(root: Path, plan: SyntheticPlan, settings: dict[str, Any], overwrite: bool) -> None:
    (reverse, table), request = beside(root), plan.read.request
    if (reverse / META).is_file():
        up_to_date(reverse, lambda: _record(reverse), settings, overwrite=overwrite, keep_both="choose another folder")
    refuse_other_files(reverse, request.paths)
    if plan.links:  # not even --overwrite replaces a glossary that someone has corrected
        check_output(table, "table", [*request.paths, request.glossary])


def _write_beside(root: Path, plan: SyntheticPlan, work: Work, settings: dict[str, Any], overwrite: bool) -> None:
    _check_beside(root, plan, settings, overwrite)  # again, since hours may have passed
    reverse, table = beside(root)
    if lexicon := plan.links and plan.links.lexicon(work):
        rows = [(source, target, f"{probability:.2f}") for source, target, probability in lexicon.glossary()]
        write_table(table, [(*plan.read.request.langs, "probability"), *rows], overwrite=True)
    _hand_over(plan.reverse, work, {"settings": settings}, reverse)


def _hand_over(stage: ExportModel, work: Work, record: dict[str, Any], root: Path, mark: Path | None = None) -> None:
    export = stage.export(work)
    content = {key: value for key, value in export.meta.items() if key not in ("format", "version")}
    write_meta(export.root / META, "export", content | {"training": record})
    refuse_other_files(root, [])  # again, since hours may have passed
    work.forget(stage)
    if mark:
        mark.touch()
    move_folder(export.root, root.resolve())


def _record(root: Path) -> dict[str, Any]:
    (export := Export.open(root)).check_files()
    if (record := export.meta.get("training")) is None:
        raise InputError(f"{root} is another export; choose another folder, or replace it with --overwrite")
    return record


def _finished(root: Path, settings: dict[str, Any], overwrite: bool) -> Outcome | None:
    @cache
    def stored() -> dict[str, Any]:
        record = _record(root)
        # A record that does not say whether --valid was given shows it by the size of its held-out set.
        implied = {"validation pairs": settings["validation pairs"] and record.get("held_out")}
        return record | {"settings": implied | record["settings"]}

    if not up_to_date(root, stored, settings, overwrite=overwrite, keep_both="choose another folder"):
        return None
    logger.info(f"{root} is up to date")
    return stored_outcome(stored())


def _run(plan: Plan, work: Work) -> None:
    earlier, teaching = set(work.root.iterdir()), plan.teaching if isinstance(plan, StudentPlan) else ()
    try:
        work.run(plan.first)
        work.check(teaching or plan.stages, "teaching" if teaching else "this")
    except InputError:  # nothing slow has been done, so a refused command leaves things as it found them
        for folder in set(work.root.iterdir()) - earlier:
            shutil.rmtree(folder)
        raise
    try:
        if teaching:
            work.run(teaching)
            work.check(plan.stages, "the rest")
        work.run(plan.stages)
    except (InputError, OSError):
        logger.warning(f"the work so far is kept in {work.root}, and is used again wherever it still fits")
        raise
