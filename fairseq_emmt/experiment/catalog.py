"""`emmt list`: the names that this plugin adds to fairseq, and its recipes."""

from typing import Any

import fairseq_emmt
from fairseq_emmt.experiment.recipes import recipes


def catalog() -> dict[str, list[str]]:
    """Taken from fairseq's own registries, so that nothing is listed that cannot be used."""
    fairseq_emmt.register()
    from fairseq import models, tasks
    from fairseq.registry import REGISTRIES

    from fairseq_emmt.fusion.registry import fusion_names

    def ours(registry: dict[str, Any]) -> list[str]:
        return sorted(name for name, cls in registry.items() if cls.__module__.startswith("fairseq_emmt."))

    def registered(kind: str) -> list[str]:
        return ours(REGISTRIES[kind]["registry"])

    return {
        "tasks": ours(tasks.TASK_REGISTRY),
        "architectures": ours(models.ARCH_MODEL_REGISTRY),
        "fusions": fusion_names(),
        "criteria": registered("criterion"),
        "optimizers": registered("optimizer"),
        "schedules": registered("lr_scheduler"),
        "recipes": list(recipes()),
    }
