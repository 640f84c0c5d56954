"""The stored set, and its token ids."""

import shutil
from pathlib import Path

import pytest
from fairseq.data import Dictionary
from fairseq.data.data_utils import load_indexed_dataset, post_process

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats import paraphrases
from fairseq_emmt.formats.collection import with_answers
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.paraphrases import Paraphrase, ParaphraseSet, blank_entries
from fairseq_emmt.mixture.dataset import _longest_pieces, load_paraphrase_tokens
from fairseq_emmt.paraphrase.exchange import export_table, import_table
from fairseq_emmt.prepare.adopt import adopt_binaries
from fairseq_emmt.prepare.text import prepare

from toys import ROOT, stamps


def shifted_set(root):
    """Each even caption gets the next caption as its paraphrase, so fairseq's own binaries are the oracle."""
    corpus = Corpus.open(root)
    entries = blank_entries(corpus, "train")
    for line in range(0, len(entries), 2):
        entries[line] = entries[line].updated({"insertion": Paraphrase(entries[line + 1].original, "rule")})
    entries[0] = entries[0].updated({"deletion": Paraphrase("a tribal .", "person")})
    return ParaphraseSet.open_or_empty(corpus, "toy").write({"train": entries})


@pytest.mark.parametrize("adopted", [False, True])
def test_tokens_are_those_of_the_binaries_and_a_missing_paraphrase_is_the_original(toy_copy, tmp_path, adopted):
    root = adopt_binaries(tmp_path / "adopted", "en", "de", toy_copy / "bin").root if adopted else toy_copy
    found = shifted_set(root)
    dictionary = Dictionary.load(f"{root}/bin/dict.en.txt")
    originals = load_indexed_dataset(f"{root}/bin/train.en-de.en", dictionary)
    tokens = load_paraphrase_tokens(found, "train", dictionary, originals)
    for line in range(160):
        assert tokens["insertion"][line].equal(originals[line | 1]) and tokens["reordering"][line].equal(
            originals[line]
        )
    assert post_process(dictionary.string(tokens["deletion"][0]), "sentencepiece") == "a tribal ."
    assert tokens["insertion"].written().tolist() == list(range(0, 160, 2))
    assert found.counts("train")["insertion"] == {"person": 0, "rule": 80, "model": 0, "missing": 80}
    assert found.source() == "toy (1 by a person, 80 by a rule, 559 missing)"


def test_a_new_word_is_split_into_the_longest_subword_nmt_pieces():
    dictionary = Dictionary()
    ids = {piece: dictionary.add_symbol(piece) for piece in ("b@@", "bal@@", "bal", "l@@", "l")}
    assert _longest_pieces("balxl", "subword_nmt", dictionary) == [ids["bal@@"], dictionary.unk(), ids["l"]]


def test_a_set_outlives_new_subwords_and_is_refused_but_kept_with_new_text(toy_copy, scenes):
    entries = shifted_set(toy_copy).read("train")
    options = {"train": scenes / "train", "valid": scenes / "valid", "subwords": "none", "overwrite": True}
    options["tokenizer"] = "moses"
    assert ParaphraseSet.open(prepare(toy_copy, "en", "de", lowercase=True, **options)).read("train") == entries
    stale = ParaphraseSet.open(prepare(toy_copy, "en", "de", **options))
    with pytest.raises(InputError, match="train.jsonl belongs to other text"):
        stale.read("train")
    assert stale.rescue("train") == entries


def test_an_edited_file_and_a_second_writer_are_refused(toy_copy):
    first = shifted_set(toy_copy)
    before = stamps(toy_copy)
    assert first.write({"train": first.read("train")}) is first and stamps(toy_copy) == before
    first.write({"valid": blank_entries(first.corpus, "valid")})
    with pytest.raises(InputError, match="another command changed"):
        first.write({"test": blank_entries(first.corpus, "test")})
    first.path("train").write_bytes(first.path("train").read_bytes().replace(b"tribal", b"other"))
    with pytest.raises(InputError, match="has changed since it was written"):
        first.read("train")
    export_table(toy_copy, table := toy_copy / "saved.tsv", splits=["train"])
    assert import_table(toy_copy, table, name="saved").read("train")[0].text("deletion") == "a other ."


@pytest.mark.parametrize("step", ["move", "meta", "rename"])
def test_a_kill_while_writing_leaves_the_old_set_or_the_new(toy_copy, monkeypatch, step):
    old = shifted_set(toy_copy)
    before, after, replace = old.read("train"), blank_entries(old.corpus, "train"), Path.replace

    def die(*args):
        if step != "rename" or args[0].suffix == ".new":
            raise KeyboardInterrupt
        return replace(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        places = {"move": (shutil, "move"), "meta": (paraphrases, "write_meta"), "rename": (Path, "replace")}
        patch.setattr(*places[step], die)
        old.write({"train": after})
    left = ParaphraseSet.open(old.corpus)
    assert left.read("train") == (after if step == "rename" else before)
    assert left.write({"train": before}).read("train") == before


def test_a_set_and_a_collection_of_version_1_still_open(tmp_path):
    """The form's answer is in the database alone, as after a kill."""
    corpus = Corpus.open(shutil.copytree(ROOT / "tests/stored/version1/corpus", tmp_path / "corpus"))
    shutil.copytree(ROOT / "tests/stored/version1/paraphrases", corpus.root / "paraphrases/sample")
    found = ParaphraseSet.open(corpus)
    assert found.source() == "sample (1 by a person, 1 by a rule, 1 by a model, 125 missing)"
    first, _, third, *_ = with_answers(found, "train", found.read("train"))
    assert first.paraphrases["deletion"] == ("a box is left of a triangle .", "rule")
    assert third.paraphrases["deletion"] == ("a triangle is left of a star .", "person")
