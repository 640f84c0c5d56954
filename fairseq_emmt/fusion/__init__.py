"""The ways to use an image in translation, one file each, and what a user's own method is made from."""

from fairseq_emmt.core.model import Text
from fairseq_emmt.fusion.base import Backbone, Fusion
from fairseq_emmt.fusion.batch import Batch
from fairseq_emmt.fusion.registry import register_fusion

__all__ = ["Backbone", "Batch", "Fusion", "Text", "register_fusion"]
