"""What fairseq knows by name, put together from the core and the methods. Importing this registers it all."""

from fairseq_emmt.compat import patches
from fairseq_emmt.plugin import models, tasks
from fairseq_emmt.training import halving, muon, rmsprop, schedule

__all__ = ["halving", "models", "muon", "rmsprop", "schedule", "tasks"]

patches.apply()
