"""Which of a corpus's entities, features and paraphrases a run reads."""

from contextlib import suppress

from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.cells import Cell
from fairseq_emmt.experiment.options import Options
from fairseq_emmt.experiment.settings import MULTITASK, PARAPHRASE, RECONSTRUCTION
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.fusion import REBUILDING

SETS = ("entities", "features", "paraphrases")

_FUSION = "multimodal_translation"


def sets_read(cell: Cell, options: Options) -> list[tuple[str, str]]:
    """The kind and name of each set that a command of this run names, or else leaves its task to choose from."""
    corpus = cell.system.corpus
    if options.get("--task") == _FUSION:
        models = [cell.system.train] if cell.trains else [member.system.train for member in cell.needed]
        if all(map(_is_plain_fusion, models)):
            with suppress(InputError):  # the check before training refuses it, and names the system
                return sorted({one for train in models for one in _fusion_sets(corpus, train | options)})
    found = []
    for kind in SETS:
        if named := options.get(f"--{kind}"):
            found += [(kind, name) for name in named.split(",")]
        elif kind in _kinds_read(options):
            found += [(kind, name) for name in corpus.names(kind)]
    return found


def _kinds_read(options: Options) -> tuple[str, ...]:
    """A task that is not ours may read any kind."""
    task = options.get("--task")
    if task == PARAPHRASE:
        plain = options.get("--system").lower() in ("original", "gate") or options.get("--arch") == "moe_ensemble"
        return SETS[:2] * ("--reconstruct" in options) + SETS[2:] * (not plain)
    return SETS[:2] if task in (*MULTITASK, RECONSTRUCTION) else SETS


def _is_plain_fusion(train: Options) -> bool:
    """A user's method is left out, since its plugin is not loaded yet."""
    from fairseq_emmt.fusion.registry import OURS

    rebuilds = any(f"--{name.replace('_', '-')}" in train for name in REBUILDING)
    return train.get("--fusion") in ("", *OURS) and not rebuilds


def _fusion_sets(corpus: Corpus, options: Options) -> list[tuple[str, str]]:
    from fairseq_emmt.fusion.registry import fusion_class
    from fairseq_emmt.tasks.image_sources import choose_set, entities_of, named_sets

    method, named = options.get("--fusion"), named_sets(corpus, options.get("--features"))
    reads = fusion_class(method).reads if method else ()
    names = [choose_set(corpus, method, kind, named, options.get("--entities")) for kind in reads]
    entities = filter(None, (entities_of(corpus, name) for name in names))
    return [*(("entities", name) for name in entities), *(("features", name) for name in names)]
