"""The stage that exports the trained model, or the one that training starts from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_emmt.export.folder import export_model
from fairseq_emmt.formats.exports import Export
from fairseq_emmt.pipeline.fit import Fit
from fairseq_emmt.pipeline.resources import Needs
from fairseq_emmt.pipeline.run import Stage, Work, announce
from fairseq_emmt.prepare.start import starting_export

_BYTES = 8  # a weight: it is stored for torch and for CTranslate2
_WEIGHTS_A_SECOND = 5e6


@dataclass(frozen=True)
class ExportModel(Stage):
    name, doing = "export", "to export"
    fit: Fit
    trained: bool

    def export(self, work: Work) -> Export:
        return Export.open(work.folder(self) / "model")

    def inputs(self, work: Work) -> Any:
        request = self.request
        return [work.key(self.fit) if self.trained else None, request.start, request.langs, request.terms, request.int8]

    def check(self, work: Work) -> Needs:
        return Needs(disk=_BYTES * self.fit.recipe(work).weights)

    def seconds(self, work: Work) -> float:
        return self.fit.recipe(work).weights / _WEIGHTS_A_SECOND

    def make(self, folder: Path, work: Work) -> None:
        request, (source, target) = self.request, self.request.langs
        if self.trained:
            announce("emmt export checkpoints -o MODEL", glossary=request.glossary, int8=request.int8)
        start = starting_export(request.pretrained, request.langs)
        export_model(
            self.fit.checkpoint(work) if self.trained else str(request.pretrained),
            folder / "model",
            source_lang=source,
            target_lang=target,
            glossary=request.glossary or (start.root if start else None),
            int8=request.int8,
            overwrite=True,
        )
