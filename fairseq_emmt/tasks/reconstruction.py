"""Reconstruction alone: for pre-training, and for decoding and scoring what a model rebuilds."""

from dataclasses import replace
from typing import Any

from fairseq.models import BaseFairseqModel
from fairseq.tasks import register_task

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.checkpoints import OBJECT_FILLERS, Reconstruction, reconstruction_of
from fairseq_emmt.tasks.base import EMMTTask
from fairseq_emmt.tasks.config import ReconstructionConfig


@register_task("multimodal_reconstruction", dataclass=ReconstructionConfig)
class MultimodalReconstructionTask(EMMTTask):
    """A split holds only its captions with something to hide, under their own line numbers."""

    def __init__(self, cfg: ReconstructionConfig, src_dict: Any, tgt_dict: Any) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        if self.settings.scheme != "T":
            self.tgt_dict = src_dict

    def output_language(self) -> str:
        return self.cfg.target_lang if self.settings.scheme == "T" else self.cfg.source_lang

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> BaseFairseqModel:
        if from_checkpoint:
            self.settings = self._decoding_settings(reconstruction_of(cfg))
        return super().build_model(cfg, from_checkpoint)

    def _decoding_settings(self, trained: Reconstruction | None) -> Reconstruction:
        """The checkpoint's settings, changed by those options that its weights allow."""
        if trained is None:
            raise InputError("this checkpoint was trained on translation only, so it cannot rebuild sentences")
        if self.given.keys() & {"entities", "features"}:
            trained = replace(trained, entities=None, features=None)  # either name implies the other
        settings = replace(trained, **self.given)
        fillers = OBJECT_FILLERS if trained.filler in OBJECT_FILLERS else (trained.filler,)
        if settings.scheme != trained.scheme or settings.filler not in fillers:
            raise InputError(
                f"this checkpoint decodes with --scheme {trained.scheme} and --filler {' or '.join(fillers)}"
            )
        if self.decoding and settings != self.settings:
            raise InputError("the checkpoints of an ensemble must rebuild sentences in the same way")
        # fairseq-generate takes the output's dictionary before it loads the checkpoint.
        if settings.scheme == "T" and self.tgt_dict != self.translation.tgt_dict:
            raise InputError("with separate dictionaries, decoding this checkpoint needs --scheme T")
        return settings

    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **kwargs: Any) -> None:
        pairs = self.load_pairs(split, epoch, combine)
        # fairseq loads the validation split even when it will not validate.
        unused = self.cfg.disable_validation and split != self.cfg.train_subset and not self.decoding
        self.datasets[split] = pairs if unused else self.degrade(split, pairs)

    def build_generator(self, models: list[Any], args: Any, **kwargs: Any) -> Any:
        return super().build_generator([model.reconstructor() for model in models], args, **kwargs)

    def build_dataset_for_inference(self, *args: Any, **kwargs: Any) -> Any:
        raise InputError("reconstruction needs a corpus's entities; decode a split with fairseq-generate")
