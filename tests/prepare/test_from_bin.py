import shutil

import pytest

from fairseq_emmt.formats.corpus import Corpus

from commands import refused, run
from toys import add_telling_features, contents, generate_command, lines, train_command

SEGMENT = {
    "subword_nmt": lambda word: [f"{word[:2]}@@", word[2:]] if len(word) > 3 else [word],
    "sentencepiece": lambda word: ["▁", word[:2], word[2:]] if len(word) > 3 else [f"▁{word}"],
    "none": lambda word: [word],
}


def adopt(toy, folder, marks, options=""):
    for split in ("train", "valid", "test"):
        for lang in ("en", "de"):
            sentences = [line.split() for line in lines(toy / f"text/{split}.{lang}")]
            pieces = [" ".join(p for word in words for p in SEGMENT[marks](word)) + "\n" for words in sentences]
            (folder / f"{split}.{lang}").write_text("".join(pieces), "utf-8")
    run(f"fairseq-preprocess -s en -t de --trainpref train --validpref valid --testpref test {options}", cwd=folder)
    lists = " ".join(f"--image-list {split}={toy}/text/{split}.images" for split in ("train", "valid", "test"))
    run(f"emmt prepare c -s en -t de --from-bin data-bin {lists}", cwd=folder)
    return folder / "c"


@pytest.mark.parametrize(
    ("marks", "options"),
    [("subword_nmt", ""), ("sentencepiece", "--joined-dictionary"), ("none", "--dataset-impl lazy")],
)
def test_token_ids_are_kept_and_words_are_rebuilt(toy, tmp_path, marks, options):
    corpus = adopt(toy, tmp_path, marks, options)
    stock, ours = contents(tmp_path / "data-bin"), contents(corpus / "bin")
    del stock["preprocess.log"]
    assert stock == {name: ours[name] for name in stock}
    assert contents(corpus / "text") == contents(toy / "text")
    words = [line.split() for line in lines(toy / "text/test.en")]
    expected = [n for row in words for n in [*(i for i, word in enumerate(row) for _ in SEGMENT[marks](word)), -1]]
    assert Corpus.open(corpus).token_words("test").tolist() == expected


def test_emmt_trains_on_separate_dictionaries_and_rebuilds_in_the_source_language(toy, scenes, tmp_path):
    corpus = adopt(toy, tmp_path, "subword_nmt")
    run(f"emmt ground {corpus} --flickr30k-entities {scenes}/entities")
    add_telling_features(corpus)
    assert "joined dictionary" in refused(train_command(corpus, options="--scheme SS"), cwd=tmp_path)
    run(train_command(corpus, options="--max-epoch 6"), cwd=tmp_path)
    generate = generate_command(corpus, tmp_path / "checkpoints/checkpoint_last.pt", "--post-process subword_nmt")
    assert all(line.startswith("ein") for line in run(generate).decoded().values())
    assert all(line.startswith("a ") for line in run(f"{generate} --task multimodal_reconstruction").decoded().values())


def test_bad_binaries_are_refused(toy, tmp_path):
    stock = shutil.copytree(toy / "bin", tmp_path / "stock")
    command = f"emmt prepare {tmp_path}/c -s en -t de --from-bin {stock}"
    assert "--from-bin" in refused(train_command(tmp_path).replace("/bin", "/stock"), cwd=tmp_path)
    assert "has 160 lines" in refused(f"{command} --image-list train={toy}/text/test.images")
    (stock / "dict.en.txt").write_text("a 1\n")
    assert "do not fit" in refused(command)
    (stock / "train.en-de.en.idx").write_bytes(b"junk")
    assert "damaged" in refused(command)
    assert not (tmp_path / "c").exists()
