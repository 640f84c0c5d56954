"""The measures against values counted by hand, and BERT's distances against one sentence at a time."""

import json
import shutil

import numpy as np
import pytest
from scipy.spatial.distance import cosine

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.paraphrases import Paraphrase, ParaphraseSet, blank_entries
from fairseq_emmt.paraphrase import analyze as analysis
from fairseq_emmt.paraphrase import measures
from fairseq_emmt.paraphrase.analyze import analyze
from fairseq_emmt.paraphrase.charts import as_text, write_page

from commands import refused, run
from toys import WORDS


@pytest.fixture(scope="module")
def corpus(toy, tmp_path_factory):
    """The paraphrases are made so that every measure is known."""
    data = Corpus.open(shutil.copytree(toy, tmp_path_factory.mktemp("analysis") / "corpus"))
    entries = []
    for line, entry in enumerate(blank_entries(data, "train")):
        *words, colour, shape, stop = data.split_words(entry.original)
        texts = {
            "deletion": [*words, shape, stop],
            "insertion": [*words, colour, shape, "in", "the", "park", stop],
            "reordering": [*words, shape, colour, stop],
            "substitution": [*words, colour, "thing", stop],
        }
        entries.append(
            entry.updated({op: Paraphrase(" ".join(t), "rule" if line else "model") for op, t in texts.items()})
        )
    ParaphraseSet.open_or_empty(data, "known").write({"train": entries})
    return data


def test_the_command_finds_the_known_edits_and_a_rerun_is_not_measured_again(corpus, tmp_path, monkeypatch):
    pytest.importorskip("systran_align")
    result = json.loads(run(f"emmt paraphrase analyze {corpus.root} --sample 0 --json -o {tmp_path}/page.html").out)
    deletion, insertion, reordering, substitution = result["operations"].values()
    words = sum(map(len, corpus.words("train", "en")[1:]))
    assert (deletion["pairs"], deletion["words_deleted"], insertion["words_inserted"]) == (159, 1, 3)
    assert deletion["length_change"] == pytest.approx(-100 * 159 / words)
    assert insertion["tags"] == pytest.approx(dict.fromkeys(["IN", "DT", "NN"], 100 / 3), abs=2)
    assert max(deletion["tags"], key=deletion["tags"].get) == "JJ"
    assert reordering["distance_moved"] == pytest.approx(1, abs=0.2)
    assert substitution["words_substituted"] == pytest.approx(1, abs=0.2)
    assert "3.197" in (tmp_path / "page.html").read_text("utf-8")
    monkeypatch.setattr(analysis, "_measure", None)
    assert analyze(corpus.root, sample=0) == result
    with pytest.raises(InputError, match="no paraphrases by a person"):
        analyze(corpus.root, by=["person"])


def test_the_page_replaces_no_file_of_the_users(corpus, tmp_path):
    (notes := tmp_path / "notes.html").write_text("mine")
    assert "choose another name" in refused(f"emmt paraphrase analyze {corpus.root} --sample 0 -o {notes}")
    assert notes.read_text() == "mine"


def test_links_give_the_distance_and_the_tag_pairs():
    pair = (("dogs", "run", "in", "parks"), ("in", "parks", "pups", "run"))
    links, tags = [{(0, 2), (1, 3), (2, 0), (3, 1)}], {pair[0]: "NVPN", pair[1]: "PNXV"}
    assert measures.distance_moved([*links, {(0, 0), (1, 8)}]) == 3 and measures.distance_moved([{(1, 1)}]) is None
    assert measures.words_substituted([pair], links) == 1
    assert measures.tag_pairs([pair], links, tags, moved=False) == {"N→X": 1}
    assert measures.tags_removed([(old := ("an", "old", "man"), ("a", "man"))], {old: "DJN"}) == {"J": 1}


def test_distances_are_those_of_unpadded_sentences_and_the_page_holds_text_as_text(corpus, tmp_path, monkeypatch):
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    torch.manual_seed(0)
    symbols = "[PAD] [UNK] [CLS] [SEP] [MASK] a is in the park .".split() + WORDS
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    network = BertModel(BertConfig(vocab_size=len(symbols), **sizes)).eval()
    network.save_pretrained(folder := tmp_path / "<b>bert")
    (folder / "vocab.txt").write_text("\n".join(symbols))
    tokenizer = BertTokenizer.from_pretrained(folder)
    monkeypatch.setattr(analysis, "_aligner", lambda: None)
    result = analyze(corpus.root, by=["model"], sample=20, model=str(folder))
    entry = ParaphraseSet.open(corpus).read("train")[0]
    with torch.no_grad():
        a, b = (
            network(**tokenizer(text, return_tensors="pt"))[0][0, 1:-1].mean(0)
            for text in (entry.original, entry.text("insertion"))
        )
    found = result["meaning"]["insertion"]
    assert [found["mse"], found["cosine"]] == pytest.approx([np.square((a - b).numpy()).mean(), cosine(a, b)], rel=1e-3)
    assert result["meaning"]["random"]["pairs"] == 20 and "no aligner is installed" in as_text(result)
    write_page(result, tmp_path / "page.html")
    assert "&lt;b&gt;bert" in (tmp_path / "page.html").read_text("utf-8")
