"""What `emmt run` holds a fusion run's results to depend on."""

import shutil

from fairseq_emmt.experiment.cells import cells_of
from fairseq_emmt.experiment.file import read_experiment
from fairseq_emmt.experiment.records import Recorder

from toys import write_experiment

SYSTEMS = """
[systems.text]
train = "--task multimodal_translation"
[systems."{fusion}"]
grid.fusion = ["gated", "selective-attention", "parallel-rcnn"]
train = "--task multimodal_translation --fusion {fusion}"
[systems.named]
train = "--task multimodal_translation --fusion parallel-rcnn --features global"
[systems.rebuilding]
train = "--task multimodal_translation --fusion gated --scheme SR"
[systems.ensemble]
ensemble = ["text", "gated"]
"""


def records(corpus, folder):
    path = write_experiment(folder / "e.toml", corpus, SYSTEMS, "seeds = [1]")
    return {cell.run.system: Recorder().record(cell) for cell in cells_of(read_experiment(path))}


def sets(hashes):
    return {name for name in hashes if "/" in name}


def test_a_run_depends_on_the_sets_that_its_method_reads(pictured, tmp_path):
    found = records(pictured, tmp_path)
    regions = {"features/global", "entities/gold", "features/gold"}
    expected = {
        "text": set(),
        "gated": {"features/global"},
        "selective-attention": {"features/grid"},
        "parallel-rcnn": regions,
        "named": regions,
        "ensemble": {"features/global"},
    }
    for system, names in expected.items():
        assert sets(found[system]["decode"]["test"]) == names, system
        assert sets(found[system]["data"]) == (set() if system == "ensemble" else names), system
    assert sets(found["rebuilding"]["data"]) == regions


def test_features_for_a_further_method_leave_the_other_runs_up_to_date(pictured, tmp_path):
    corpus = shutil.copytree(pictured, tmp_path / "corpus")
    shutil.rmtree(corpus / "features/grid")
    before, after = records(corpus, tmp_path), records(pictured, tmp_path)
    changed = {system for system in before if before[system] != after[system]}
    assert changed == {"selective-attention"}
