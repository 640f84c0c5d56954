"""`--pretrained` with an export, whose subwords a corpus takes so that the export can train on."""

import os
from collections.abc import Sequence

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.exports import TRANSFORMERS, Export
from fairseq_emmt.prepare.binarize import Vocabulary


def starting_export(pretrained: str | None, langs: Sequence[str]) -> Export | None:
    """The export that `pretrained` names, if it names one."""
    export = Export.find(pretrained) if pretrained else None
    if pretrained and not export and os.path.isfile(pretrained):
        raise InputError(f"--pretrained {pretrained} is a file; if it is a checkpoint, `emmt export` it and give that")
    if export and export.languages != tuple(langs):
        source, target = export.languages
        raise InputError(f"{export.root} translates {source} to {target}, so train it on with -s {source} -t {target}")
    return export


def public_name(pretrained: str, langs: Sequence[str]) -> str:
    """Where transformers finds a public model, or the export of one."""
    return str(export.checked(TRANSFORMERS)) if (export := starting_export(pretrained, langs)) else pretrained


def own_vocabulary(pretrained: str | None, langs: Sequence[str]) -> Vocabulary | None:
    """That of an export which was trained from nothing; None for anything else."""
    if (export := starting_export(pretrained, langs)) is None or export.is_public:
        return None
    from fairseq.data import Dictionary

    source, target = (Dictionary.load(str(path)) for path in export.dictionary_files())
    if source != target:
        raise InputError(
            f"{export.root} has a dictionary for each language, and `emmt prepare` makes one for both; binarise the "
            "new pairs with its dictionaries, adopt them with `emmt prepare --from-bin`, and train with --init-from"
        )
    return Vocabulary((Tokenizer(**state) for state in export.tokenizer_states()), source)
