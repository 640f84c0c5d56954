import json
import pickle

import numpy as np
import pytest

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.features import Features
from fairseq_emmt.formats.files import atomic_write, work_folder

from toys import describe


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "f").write_text("old")
    with pytest.raises(InputError, match="cannot write .*f: No space"), atomic_write(tmp_path / "f") as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("f", "old")]


def test_unfinished_work_waits_for_its_own_job_through_refusals_and_other_jobs(tmp_path):
    with pytest.raises(KeyboardInterrupt), work_folder(tmp_path / "w", "job") as work:
        (work / "half").touch()
        raise KeyboardInterrupt
    for job, error in (("typo", InputError), ("job", InputError), ("other", KeyboardInterrupt), ("job", OSError)):
        with pytest.raises(error), work_folder(tmp_path / "w", job) as work:
            assert (work / "half").exists() == (job == "job")
            raise error
    with work_folder(tmp_path / "w", "job") as work:
        assert (work / "half").exists()
    assert not list(tmp_path.iterdir())


def test_two_commands_cannot_share_a_work_folder(tmp_path):
    with work_folder(tmp_path / "w", 1) as work:
        with pytest.raises(InputError, match="another emmt command"), work_folder(tmp_path / "w", 2):
            pass
        assert work.exists()


@pytest.mark.parametrize("name", ["manifest.json", "entities/gold/meta.json", "features/gold/train/meta.json"])
def test_a_newer_format_is_refused(toy_copy, name):
    meta = json.loads((toy_copy / name).read_text())
    (toy_copy / name).write_text(json.dumps({**meta, "version": 99}))
    with pytest.raises(InputError, match="format version 99.*upgrade"):
        Features(Corpus.open(toy_copy), "gold", "train")


def test_features_are_mapped_and_never_pickled_into_a_loader(toy):
    corpus = Corpus.open(toy)
    features = Features(corpus, "gold", "train")
    assert isinstance(features._map(), np.memmap)
    copy = pickle.loads(pickle.dumps(features))
    assert copy._vectors is None
    for number, caption in enumerate(EntitySet.open(corpus).read("train")):
        assert copy.of_caption(number).tolist() == [describe(phrase) for phrase in caption.phrases]
