"""Fitting an experiment file to the corpus and the training options that the command line gives."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fairseq_emmt.experiment.parsed import not_taken
from fairseq_emmt.experiment.sections import Section
from fairseq_emmt.experiment.settings import Settings
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.plans import VALID
from fairseq_emmt.training.options import Options

logger = logging.getLogger(__name__)


def for_corpus(top: Section, corpus: Corpus, further: Options) -> Section:
    """The file, without the test sets that this corpus lacks. Where that leaves none, its own take their place."""
    own = [split for split in corpus.translated if split not in ("train", VALID)] or [VALID]
    lacking: dict[str, None] = {}

    def fitted(section: Section) -> dict:
        values = dict(section.values)
        for key in ("test_sets", "split"):
            named = section.many(key, str, default=[])
            if absent := [split for split in named if split not in corpus.splits]:
                lacking.update(dict.fromkeys(absent))
                kept = [split for split in named if split not in absent] or own
                values[key] = kept[0] if key == "split" else kept
        return values

    values = fitted(top)
    for key in {"systems", "decodings"} & values.keys():
        # A system with a corpus of its own keeps that.
        values[key] = {s.trail[-1]: s.values if "corpus" in s.values else fitted(s) for s in top.child(key).children()}
    if lacking:
        logger.warning(f"{corpus.root} has no {', '.join(lacking)}; its own test sets are {', '.join(own)}")
    if (entities := top.get("entity_accuracy", str)) and entities not in corpus.names("entities"):
        del values["entity_accuracy"]
        if "--entities" in further:
            values["entity_accuracy"] = further.get("--entities")
        else:
            logger.warning(f"no entity accuracy, since {corpus.root} has no entity set {entities}")
    return replace(top, values=values)


def share_out(further: Options, systems: Mapping[str, Settings], folder: Path) -> dict[str, Options]:
    """For each system, the options that it takes. A gate has no layers to size, and an LSTM no attention heads.

    `systems` have all of them so far. An option that none takes stays, to be refused as a misspelling.
    """
    foreign = {
        name: not_taken(system.train, folder) & set(further.names)
        for name, system in systems.items()
        if system.trains and further.items
    }
    misspelt = set.intersection(set(further.names), *foreign.values())
    for name, options in foreign.items():
        if options - misspelt:
            logger.info(f"{name} takes no {', '.join(sorted(options - misspelt))}")
    return {name: further.without(*foreign.get(name, set()) - misspelt) for name in systems}
