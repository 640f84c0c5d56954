"""The stages that a request calls for."""

from dataclasses import dataclass

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.columns import check_files
from fairseq_emmt.pipeline.export import ExportModel
from fairseq_emmt.pipeline.fit import Fit
from fairseq_emmt.pipeline.objects import FindObjects
from fairseq_emmt.pipeline.read import Read
from fairseq_emmt.pipeline.request import Request
from fairseq_emmt.pipeline.run import Stage
from fairseq_emmt.pipeline.score import Score


@dataclass(frozen=True)
class Plan:
    """`read` sets the held-out pairs aside, and the slow `stages` follow it in order.

    `scores` are those of the models that may be handed over, `before` and `after` training.
    """

    read: Read
    stages: tuple[Stage, ...]
    fit: Fit
    scores: dict[str, Score]


def make_plan(request: Request) -> Plan:
    """It reads no file. A stage that makes further pairs would go before `fit`, and give it another corpus."""
    if request.valid is not None and request.holdout is not None:
        raise InputError("give either --valid DATA or --holdout N")
    check_files(request.columns, [request.data, request.valid, request.untranslated])
    read = Read(request)
    objects = FindObjects(request, read) if request.images is not None or request.untranslated is not None else None
    fit = Fit(request, read, objects)
    moments = ("before", "after") if request.pretrained else ("after",)
    exports = {moment: ExportModel(request, fit, trained=moment == "after") for moment in moments}
    scores = {moment: Score(request, read, export) for moment, export in exports.items()}
    # A starting model that cannot be exported is refused before the hours of training.
    stages = (exports.get("before"), objects, fit, exports["after"], *scores.values())
    return Plan(read, tuple(filter(None, stages)), fit, scores)
