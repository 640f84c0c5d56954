"""`emmt prepare` replaces only what it wrote."""

import shutil

import pytest

from fairseq_emmt.errors import InputError
from fairseq_emmt.prepare.text import prepare

from toys import CASES, contents

CLEAN = CASES / "text/clean"


def make(root, train=CLEAN, **options):
    return prepare(root, "en", "de", train=train, valid=CLEAN, **options)


def assert_refused(root, message, **options):
    before = contents(root)
    with pytest.raises(InputError, match=message) as caught:
        make(root, **options)
    assert contents(root) == before and "--overwrite" not in str(caught.value)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("manifest", [None, '{"name": "my app"}', "not JSON"])
def test_a_folder_that_is_no_corpus_is_left_alone(tmp_path, manifest, overwrite):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/dict.en.txt").write_text("mine")
    if manifest:
        (tmp_path / "manifest.json").write_text(manifest)
    assert_refused(tmp_path, "did not make it; use another folder", overwrite=overwrite)


@pytest.mark.parametrize("damaged", [False, True])
@pytest.mark.parametrize("name", ["text/notes.txt", "bin/extra.en-de.en.bin"])
def test_a_file_of_the_user_inside_a_corpus_is_never_lost(tmp_path, name, damaged):
    make(tmp_path)
    (tmp_path / name).write_text("mine")
    if damaged:
        (tmp_path / "manifest.json").write_text("")
    assert_refused(tmp_path, f"{name} would be lost", overwrite=True)
    shutil.move(tmp_path / name, tmp_path / "moved")
    assert make(tmp_path, subwords="bpe:80", overwrite=True).is_intact() and (tmp_path / "moved").exists()


def test_an_input_inside_the_corpus_is_never_replaced(tmp_path):
    make(tmp_path)
    assert_refused(tmp_path, "train.en is an input", train=tmp_path / "text/train", lowercase=True, overwrite=True)


def test_a_corpus_keeps_its_tokeniser_until_another_is_named(tmp_path):
    moses = make(tmp_path, tokenizer="moses")
    assert make(tmp_path).manifest == moses.manifest
    assert make(tmp_path, subwords="bpe:80", overwrite=True).fingerprint("train") == moses.fingerprint("train")
    # The same bytes of text, in which words are numbered otherwise.
    plain, lossless = (make(tmp_path, tokenizer=t, overwrite=True).fingerprint("train") for t in ("none", "lossless"))
    assert plain["text"] == lossless["text"] and plain != lossless
