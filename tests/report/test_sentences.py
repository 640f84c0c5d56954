from fairseq_emmt.prepare.text import prepare
from fairseq_emmt.report.sentences import _parts


def test_entity_words_are_marked_in_text_as_it_was_typed(tmp_path):
    text = "A dog's ball, (red) &amp; 红球 at 10:30."
    for name in ("train.en", "train.de", "valid.en", "valid.de"):
        (tmp_path / name).write_text(f"{text}\n" if "train" in name else "Other.\n", "utf-8")
    data = {"train": tmp_path / "train", "valid": tmp_path / "valid"}
    corpus = prepare(tmp_path / "corpus", "en", "de", **data, tokenizer="lossless", subwords="none")
    words = corpus.words("train", "en")[0]
    parts = _parts(corpus, corpus.sentences("train", "en")[0], {words.index(word) for word in ("dog", "red", "球")})
    assert parts == ["A ", "dog", "'s ball, (", "red", ") &amp; 红", "球", " at 10:30."]
