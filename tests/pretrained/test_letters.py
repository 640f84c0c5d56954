"""A public model that is tuned gets the characters of its text."""

import pytest
import torch
import transformers

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.export.folder import export_model
from fairseq_emmt.prepare.text import prepare
from fairseq_emmt.pretrained.public import PublicModel

from toys import save_checkpoint

FIRST = ("a {red} ball ☃☂", "ein <Ärger> ñ☃")
SECOND = ("a ball ~ ø", "Øl ~ Ärger")


def corpus_of(pair, model, folder):
    folder.mkdir()
    for lang, text in zip(("en", "de"), pair, strict=True):
        (folder / f"pairs.{lang}").write_text(f"{text}\n" * 8, "utf-8")
    return prepare(folder / "corpus", "en", "de", train=folder / "pairs", valid=folder / "pairs", pretrained=str(model))


def spelt(tokenizer, text):
    return tokenizer.decode(tokenizer(text_target=text).input_ids, skip_special_tokens=True)


@pytest.mark.parametrize("family", ["mt5", "marian", "m2m100", "nllb", "mbart", "mbart50"])
def test_its_export_spells_the_text_and_keeps_every_old_row_and_can_be_widened_again(build, public, family, tmp_path):
    corpus = corpus_of(FIRST, public(family), tmp_path / "first")
    made = build("pretrained", corpus=corpus.root, translation_ratio=1)
    made.task.load_dataset("train")
    pair = made.task.dataset("train")[0]
    assert made.task.src_dict.unk() not in torch.cat([pair["source"], pair["target"]])
    folder = export_model(save_checkpoint(made, tmp_path / "a.pt"), tmp_path / "model").root / "transformers"
    old, new = (transformers.AutoTokenizer.from_pretrained(path) for path in (public(family), folder))
    # The other case of ñ, and the rest of the German alphabet.
    assert spelt(new, text := f"{FIRST[1]} Ñ Öß") == text
    ids = [tokenizer.convert_tokens_to_ids(sorted(old.get_vocab())) for tokenizer in (old, new)]
    models = [transformers.AutoModelForSeq2SeqLM.from_pretrained(path) for path in (public(family), folder)]
    for table in ("get_input_embeddings", "get_output_embeddings"):
        assert torch.equal(*(getattr(model, table)().weight[rows] for model, rows in zip(models, ids, strict=True)))
    assert models[1].config.pad_token_id == new.pad_token_id
    assert family != "marian" or new.pad_token_id == models[1].config.vocab_size - 1

    again = corpus_of(SECOND, folder, tmp_path / "second")
    assert again.language("de")["pretrained"]["letters"] == "~Øø"
    words = build("pretrained", corpus=again.root, translation_ratio=1).task.tgt_dict
    assert words.unk() not in map(words.index, Tokenizer.of(again, "de").encode(f"{FIRST[1]} {SECOND[1]}"))


def test_a_corpus_from_before_there_were_new_letters_is_pointed_out(build, public, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(PublicModel, "learn_letters", lambda *_: "")
    corpus = corpus_of(FIRST, public("t5"), tmp_path / "old")
    build("pretrained", corpus=corpus.root, translation_ratio=1).task.load_dataset("train")
    assert "reads <unk> in 8 captions" in caplog.text and "8 training pairs have characters" in caplog.text


def test_t5_small_writes_its_new_letters_before_any_update():
    pairs = {
        "Doctors in Austria eat apples.": "Ärzte in Österreich essen Äpfel.",
        "The oil is hot.": "Das Öl ist heiß.",
        "Hello {name}, welcome.": "Hallo {name}, willkommen.",
        "Mr Muñoz lives in Berlin.": "Herr Muñoz lebt in Berlin.",
    }
    public = PublicModel("google-t5/t5-small")
    assert public.learn_letters(("en", "de"), (["{<ñ}"], ["Bär"])) == "<{}ÄÑÖñ"
    inputs = public.tokenizer(
        [f"translate English to German: {line}" for line in pairs], padding=True, return_tensors="pt"
    )
    found = public.weights().generate(**inputs, max_new_tokens=20)
    assert public.tokenizer.batch_decode(found, skip_special_tokens=True) == list(pairs.values())
