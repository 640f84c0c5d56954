"""The stage that exports the trained model, or the one that training starts from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_emmt.export.folder import export_model
from fairseq_emmt.formats.exports import Export
from fairseq_emmt.pipeline.fit import Fit
from fairseq_emmt.pipeline.read import Read
from fairseq_emmt.pipeline.resources import Needs
from fairseq_emmt.pipeline.run import Stage, Work, announce
from fairseq_emmt.prepare.start import starting_export

_BYTES = 8  # a weight: it is stored for torch and for CTranslate2
_WEIGHTS_A_SECOND = 5e6


@dataclass(frozen=True)
class ExportModel(Stage):
    """Unless the request says whether it wants int8, the pairs that `held_out` has decide that."""

    name, doing = "export", "to export"
    fit: Fit
    trained: bool
    held_out: Read | None = None
    beam: int | None = None

    def export(self, work: Work) -> Export:
        return Export.open(work.folder(self) / "model")

    def inputs(self, work: Work) -> Any:
        request = self.request
        model = [work.key(self.fit) if self.trained else None, request.start, request.langs]
        return [model, request.terms, request.int8, self._int8_pairs(work), self.beam]

    def _int8_pairs(self, work: Work) -> list[tuple[str, str]]:
        if self.request.int8 is not None or self.held_out is None:
            return []
        return list(zip(*self.held_out.valid(work, self.request.langs), strict=True))

    def check(self, work: Work) -> Needs:
        return Needs(disk=_BYTES * self.fit.recipe(work).weights)

    def seconds(self, work: Work) -> float:
        return self.fit.recipe(work).weights / _WEIGHTS_A_SECOND

    def make(self, folder: Path, work: Work) -> None:
        request, (source, target) = self.request, self.request.langs
        if self.trained:
            announce("emmt export checkpoints -o MODEL", glossary=request.glossary, int8=request.int8)
        start, pairs = starting_export(request.pretrained, request.langs), self._int8_pairs(work)
        beam = start.beam if start else self.beam
        start = start or (Export.find(request.teacher) if request.teacher else None)
        export_model(
            self.fit.checkpoint(work) if self.trained else str(request.pretrained),
            folder / "model",
            source_lang=source,
            target_lang=target,
            glossary=request.glossary or (start.root if start else None),
            int8=None if pairs else bool(request.int8),
            int8_pairs=pairs,
            beam=beam,
            overwrite=True,
        )
