"""An experiment's folder with invented outputs: references in which some words are wrong."""

import random
import shutil
from dataclasses import asdict

import pytest

from fairseq_emmt.evaluate.score import Scorer, score
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.formats.plans import Decoding, Plan, System
from fairseq_emmt.formats.runs import Runs, RunScores, Training, write_record

AWKWARD = r"=[1] <img src=x onerror=alert(1)> a_b & 5% | *c* $d$ #{e} ~^ \input é"
SETS = ["valid", "test", "train"]
SYSTEMS = [
    System("text", "text only", [1, 2, 3], SETS, published={"test": {"bleu": 38.5}}),
    System("vo", "EMMT", [1, 2, 3], SETS, "text", published={"test": {"bleu": 39.7}}),
    System("ro", AWKWARD, [1, 2, 3], SETS, "text", control="ro", control_of="vo"),
    System("late", "not yet run", [1, 2, 3], SETS, "text"),
    System("quoted", "from a paper", [], [], "text", published={"test": {"bleu": 36.5}}),
]
WRONG = {"text": 0.2, "vo": 0.05, "ro": 0.06}


@pytest.fixture(scope="session")
def finished(toy, tmp_path_factory):
    """`ro` lacks its third seed, and `late` all. Never change it."""
    root, corpus = tmp_path_factory.mktemp("runs"), Corpus.open(toy)
    decodings = [Decoding(name, name) for name in SETS]
    Plan("toy", "A <toy> & 100%", "en", "de", decodings, SYSTEMS, "Huang et al. (2021)", str(toy)).write(root)
    for run in Runs.open(root):
        if run.system == "late" or str(run) == "ro/seed3":
            continue
        rng = random.Random(str(run))
        for split in SETS:
            references = corpus.sentences(split, "de")
            outputs = [
                " ".join("</script>" if rng.random() < WRONG[run.system] else word for word in line.split())
                for line in references
            ]
            run.write_hypotheses(split, outputs)
            files = run.folder / f"hyp/{split}.txt", toy / f"text/{split}.de"
            # Without TER, as earlier releases wrote them.
            values = asdict(score(*files)) | {"ter": None}
            counts = {"bleu": Scorer(files[1], references).counts(outputs)}
            run.write_scores(split, RunScores(split, "de", hash_value(outputs), hash_value(references), values, counts))
        curves = {"valid": {"epoch": [1, 2, 3], "bleu": [5, None, 20 + run.seed], "loss": [5, 4, 3]}, "train": {}}
        write_record(run.folder / "run.json", "run", {"train": {}, "decode": {}, "data": {}})
        run.write_training(Training(1, "cpu", 1, 3, 30, "checkpoint_last.pt", "", curves))
    return root


@pytest.fixture
def runs(finished, tmp_path):
    return Runs.open(shutil.copytree(finished, tmp_path / "runs"))
