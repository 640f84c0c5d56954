from fairseq_emmt.prepare.text import prepare
from fairseq_emmt.report.sentences import _parts, directions


def test_entity_words_are_marked_in_text_as_it_was_typed(tmp_path):
    text = "A dog's ball, (red) &amp; 红球 at 10:30."
    for name in ("train.en", "train.de", "valid.en", "valid.de"):
        (tmp_path / name).write_text(f"{text}\n" if "train" in name else "Other.\n", "utf-8")
    data = {"train": tmp_path / "train", "valid": tmp_path / "valid"}
    corpus = prepare(tmp_path / "corpus", "en", "de", **data, tokenizer="lossless", subwords="none")
    words = corpus.words("train", "en")[0]
    parts = _parts(corpus, corpus.sentences("train", "en")[0], {words.index(word) for word in ("dog", "red", "球")})
    assert parts == ["A ", "dog", "'s ball, (", "red", ") &amp; 红", "球", " at 10:30."]


def test_each_side_is_laid_out_as_its_language_and_not_as_its_first_word():
    systems, source = {"ar": {"runs": [[0, 1]]}, "en": {"runs": [[1, 1]]}}, ["3 red ", "shoes"]
    rows = [["Nike Air Max حمراء", "שלום is a word"], ["3 أحذية", "3 shoes"], ["Nike", "Nike"]]
    found = directions([{"texts": texts, "systems": systems, "source": source} for texts in rows])
    assert found == {"source": "ltr", "systems": {"ar": "rtl", "en": "ltr"}}
