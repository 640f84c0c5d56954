import shutil

import pytest

from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.paraphrases import Paraphrase, ParaphraseSet, blank_entries

REWRITES = {
    "deletion": lambda words: words[2:],
    "insertion": lambda words: ["a", "big", *words],
    "reordering": lambda words: words[::-1],
    "substitution": lambda words: ["star", *words[1:]],
}


@pytest.fixture(scope="session")
def paraphrased(toy, tmp_path_factory):
    """The toy corpus, where training line n has its paraphrases by a person, a rule, a model or nobody, by n % 4."""
    corpus = Corpus.open(shutil.copytree(toy, tmp_path_factory.mktemp("paraphrased") / "corpus"))
    entries = blank_entries(corpus, "train")
    for line, entry in enumerate(entries):
        if author := ["person", "rule", "model", None][line % 4]:
            words = entry.original.split()
            entries[line] = entry.updated({op: Paraphrase(" ".join(f(words)), author) for op, f in REWRITES.items()})
    ParaphraseSet.open_or_empty(corpus, "toy").write({"train": entries})
    return corpus.root
