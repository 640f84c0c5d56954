from pathlib import Path

import pytest
import sacrebleu
import spacy
from fairseq.data import Dictionary
from fairseq.data.data_utils import load_indexed_dataset

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.evaluate.score import score
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.prepare.entities.sources import DEFAULT_DETECTOR, DetectedBoxes

from toys import CASES

RAW = {
    "hi": ["क्\u200dषेत्र में एक भूरा कुत्ता दौड़ रहा है।", 'दो लोग, एक "लाल" गेंद & एक मेज़ के पास हैं।'],
    "fa": ["سگ\u200cها در پارک، کنار درخت می\u200cدوند.", "آیا دو نفر «توپ» قرمز را می\u200cبینند؟"],
    "ar": ["كَلْبٌ بُنِّيٌّ يَجْرِي فِي الحَدِيقَةِ، قُرْبَ ٣ أشجار.", "هل يرى الرجلان الكرة الحمراء؟ ﷲ أعلم."],
    "ja": ["茶色い犬が、ﾎﾞｰﾙを追いかけて走っている。", "２人の男性が「赤い」テーブルの前に立っている。"],
}


def found(name="phrases"):
    captions = EntitySet.open(Corpus.open("c"), name).read("train")
    return [[(phrase.text, phrase.words) for phrase in caption.phrases] for caption in captions]


@pytest.mark.parametrize("lang", RAW)
def test_other_scripts_come_back_from_subwords_unchanged_and_are_scored_raw(emmt, lang):
    Path("t.tsv").write_text("".join(f"A dog.\t{text}\n" for text in RAW[lang]), "utf-8")
    emmt(f"prepare c -s en -t {lang} --train t.tsv --valid t.tsv --columns en,{lang} --subwords bpe:80")
    dictionary = Dictionary.load(f"c/bin/dict.{lang}.txt")
    codec = Tokenizer.of(Corpus.open("c"), lang)
    rows = load_indexed_dataset(f"c/bin/valid.en-{lang}.{lang}")
    assert [codec.decode(dictionary.string(rows[n]).split()) for n in range(2)] == RAW[lang]

    if lang == "ja":
        pytest.importorskip("MeCab", reason="needs sacrebleu[ja]")
    outputs = [text[:-6] for text in RAW[lang]]
    Path("hyp").write_text("\n".join(outputs), "utf-8")
    expected = sacrebleu.BLEU(trg_lang=lang, smooth_method="none").corpus_score(outputs, [RAW[lang]]).score
    assert 0 < score("hyp", f"c/text/valid.{lang}").bleu == expected < 100


def test_validation_splits_japanese_into_words(emmt, build):
    pytest.importorskip("MeCab", reason="needs sacrebleu[ja]")
    Path("t.tsv").write_text(f"A dog.\t{RAW['ja'][0]}", "utf-8")
    emmt("prepare c -s en -t ja --train t.tsv --valid t.tsv --columns en,ja")
    trainer = build(corpus=Path("c").resolve(), eval_bleu=True, translation_ratio=1)
    trainer.task.load_dataset("valid")
    pairs = trainer.task.dataset("valid")
    _, _, log = trainer.task.valid_step(pairs.collater([pairs[0]]), trainer.get_model(), trainer.get_criterion())
    assert log["_bleu_ref_len"] == sacrebleu.BLEU(trg_lang="ja").corpus_score([""], [RAW["ja"][:1]]).ref_len > 8


def test_english_rules_stay_out_of_german(emmt, captions, german):
    captions(("1.jpg", "Ein Mann trägt eine pink gestreifte Jacke."), ("2.jpg", "A Capella singt der Chor."), lang="de")
    assert "published" not in emmt("ground c --no-boxes --splits train")
    jacket, choir = found()
    assert jacket == [("Ein Mann", (1,)), ("eine pink gestreifte Jacke", (6,))]
    assert choir[0][0] == "A Capella"
    assert "annotates the English captions" in emmt(f"ground c --flickr30k-entities {CASES}/entities", 2)


def test_the_english_detector_is_pointed_out_for_german(captions, caplog):
    DetectedBoxes(captions(("1.jpg", "Ein Ball"), lang="de"), CASES / "images", DEFAULT_DETECTOR, "fp32").check("train")
    assert "learnt from English, and these phrases are in de" in caplog.text


def test_an_english_pipeline_on_another_language_is_pointed_out(emmt, captions):
    captions(("-", "a red ball"), lang="pt")
    assert "is for en, and the captions are in pt" in emmt("ground c --no-boxes --spacy-model en_core_web_sm")
    assert found() == [[("a red ball", (2,))]]


def test_phrases_come_from_tags_where_a_language_has_no_noun_chunks(emmt, captions):
    tagged = (
        "Dwa/NUM bardzo/ADV duże/ADJ psy/NOUN gonią/VERB niedźwiedzia/NOUN polarnego/ADJ ,/PUNCT a/CCONJ on/PRON "
        "daje/VERB Ani/PROPN czerwoną/ADJ piłkę/NOUN"
    )
    words = [word.split("/") for word in tagged.split()]
    captions(("-", " ".join(word for word, _ in words)), lang="pl")
    assert "gives no part-of-speech tags" in emmt("ground c --no-boxes --spacy-model blank:pl", 2)
    nlp = spacy.blank("pl")
    ruler = nlp.add_pipe("attribute_ruler")
    for word, tag in words:
        ruler.add([[{"ORTH": word}]], {"POS": tag})
    nlp.to_disk("tagger")
    assert "taken from its part-of-speech tags" in emmt(f"ground c --no-boxes --spacy-model {Path('tagger').resolve()}")
    phrases = ["Dwa bardzo duże psy", "niedźwiedzia polarnego", "on", "Ani", "czerwoną piłkę"]
    assert found() == [list(zip(phrases, [(3,), (5,), (9,), (11,), (13,)], strict=True))]


def test_a_missing_pipeline_of_the_source_language_gets_the_line_that_installs_it(emmt, captions):
    if spacy.util.is_package("nb_core_news_sm"):
        pytest.skip("needs a pipeline that is not installed")
    captions(("-", "en hund"), lang="no")
    assert "`emmt install-pipeline nb_core_news_sm`" in emmt("ground c --no-boxes", 2)
