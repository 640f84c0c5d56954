"""`emmt translate`, with a model that copies its input, so that the right output is known."""

import csv
import io
import json
import os
import re
import resource
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import ctranslate2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt import Translator
from fairseq_emmt.bench.copier import write_copier
from fairseq_emmt.errors import InputError
from fairseq_emmt.export.folder import export_model
from fairseq_emmt.prepare.adopt import adopt_binaries
from fairseq_emmt.prepare.text import prepare
from fairseq_emmt.translate.locales import language_of
from fairseq_emmt.translate.search import length_batches, output_limit
from fairseq_emmt.translate.sentences import split_sentences
from fairseq_emmt.translate.stream import line_blocks, translate_stream
from fairseq_emmt.translate.trained import Trained
from fairseq_emmt.translate.translator import MAX_CHARACTERS, TooLong
from fairseq_emmt.translate.vocabulary import respell

from commands import attempt, refused, run
from toys import CASES, ROOT, lines, train_command


@pytest.fixture(scope="module")
def copier(tmp_path_factory):
    """A checkpoint for the clean cases, whose raw text is tokenised by Moses and split into small pieces."""
    folder = tmp_path_factory.mktemp("copier")
    text = [*lines(CASES / "text/clean.de"), 'The dog, "Rex" & co, runs.']
    for lang in ("en", "de"):
        (folder / f"train.{lang}").write_text("\n".join(text), "utf-8")
    data = {"train": folder / "train", "valid": folder / "train"}
    corpus = prepare(folder / "corpus", "de", "en", tokenizer="moses", lowercase=True, subwords="bpe:80", **data)
    return write_copier(corpus, folder / "copier.pt", encoder_layers=1, decoder_layers=1)


@pytest.fixture(scope="module")
def model(copier):
    return export_model(copier, copier.parent / "model", int8=False).root


def streamed(translator, data):
    output = io.BytesIO()
    translate_stream(translator, io.BytesIO(data), output, "input")
    return output.getvalue().decode()


def test_raw_lines_come_back_raw_in_order_with_the_empty_ones(copier, model):
    text = '\nThe dog, "Rex" & co, runs.\n \t\nRex.\nDog runs, Rex runs.\n\n'
    for path in (model, copier):
        assert run(f"emmt translate {path}", stdin=text).out == text.lower()
    assert Translator.load(model, pretokenized=True).translate(["rex &amp; co ."]) == ["rex &amp; co ."]
    assert Translator.load(model, threads=2).translate(["Rex.", "Dog, dog."] * 40) == ["rex.", "dog, dog."] * 40
    assert [streamed(Translator.load(model), data) for data in (b"", b"Rex.\rDog.\r")] == ["", "rex.\ndog.\n"]


@pytest.mark.parametrize("name", ["bom", "joined_bom", "crlf", "no_final_newline", "nfd", "nbsp"])
def test_text_as_users_save_it_gives_the_same_lines(model, name):
    translator = Translator.load(model, beam=1)
    clean, other = (streamed(translator, (CASES / f"text/{form}.de").read_bytes()) for form in ("clean", name))
    assert other == clean and len(set(clean.splitlines())) == 4


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("utf16.de", "line 1: not UTF-8"),
        ("utf16_no_bom.en", "line 1: a NUL"),
        ("lone_cr.de", "line 2: a lone carriage return"),
    ],
)
def test_bad_text_is_refused_at_its_line(model, name, message):
    with pytest.raises(InputError, match=message):
        streamed(Translator.load(model), (CASES / "text" / name).read_bytes())


class Trickle:
    def __init__(self, blocks):
        self.blocks = iter(blocks)

    def read1(self, size):
        return next(self.blocks, b"")


@given(st.lists(st.text("aü \u2028")), st.integers(1, 9), st.sampled_from(["\n", "\r\n"]))
def test_lines_do_not_depend_on_how_the_bytes_arrive(sentences, size, end):
    data = "".join(sentence + end for sentence in sentences).encode()
    blocks = [data[start : start + size] for start in range(0, len(data), size)]
    assert sum(line_blocks(Trickle(blocks), "input"), []) == sentences
    with pytest.raises(InputError, match=f"line {len(sentences) + 1}: not UTF-8"):
        list(line_blocks(Trickle([*blocks, b"\xff\n"]), "input"))


def test_a_line_is_not_kept_past_its_limit():
    assert len(next(line_blocks(Trickle(iter(lambda: b"a" * 50_000, None)), "input"))[0]) == MAX_CHARACTERS + 1
    found = sum(line_blocks(Trickle([b"one\n", *[b"a" * 50_000] * 30, b"a\ntwo\nthr", b"ee"]), "input"), [])
    assert [line[:5] for line in found] == ["one", "?????", "two", "three"]


def test_lines_that_are_too_long_are_named_and_lose_no_other(model):
    text = ["Rex.", "dog " * 5000, "Dog.", "a" * 500_000, "Rex runs."]
    result = attempt(f"emmt translate {model}", stdin="\n".join(text))
    assert (result.status, result.out) == (2, "rex.\n\ndog.\n\nrex runs.\n") and "2 of 5 lines" in result.err
    assert re.search("line 2: .* limit of 1,023\n.*line 4: .* 100,000 characters", result.err)
    with pytest.raises(TooLong, match="line 2") as error:
        Translator.load(model).translate(text[:3])
    assert error.value.translations == ["rex.", "", "dog."]
    assert Translator.load(model).translate(["Rex runs. " * 300]) == ["rex runs. " * 300]


def test_flags_are_counted_on_standard_error_or_printed_as_json(model, tmp_path):
    text = "Rex.\nRex, co.\n東京\nDog\n"
    result = run(f"emmt translate {model}", stdin=text)
    assert result.out == text.lower() and result.err.count("\n") == 1
    assert "2 of 4 lines are flagged, and the first is line 2: some text is still in the source" in result.err
    (tmp_path / "terms.csv").write_text("de,en\nco,dog\n", "utf-8")
    (tmp_path / "memory.csv").write_text('de,en\nRex.,"Two\nlines"\n', "utf-8")
    options = f"--glossary {tmp_path}/terms.csv --memory {tmp_path}/memory.csv"
    assert run(f"emmt translate {model} {options}", stdin=text).out == "Two lines\nrex, dog.\n東京\ndog\n"
    result = attempt(f"emmt translate {model} --json", stdin=text + "dog " * 5000)
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert [row["flags"] for row in rows] == [[], ["untranslated"], ["unknown"], [], []] and result.status == 2
    assert [round(row["confidence"]) for row in rows] == [1, 1, 0, 1, 0] and "limit" in rows[4]["error"]


@pytest.mark.parametrize("unbuffered", ["1", ""])
def test_a_write_that_fails_part_way_is_an_error(model, tmp_path, unbuffered):
    with (tmp_path / "out").open("wb") as output:
        result = subprocess.run(
            [sys.executable, "-m", "fairseq_emmt", "translate", model],
            input=b"Rex runs.\n" * 20,
            stdout=output,
            stderr=subprocess.PIPE,
            env={**os.environ, "PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=partial(resource.setrlimit, resource.RLIMIT_FSIZE, (50, 50)),
        )
    assert result.returncode == 2 and result.stderr.endswith(b"File too large\n")


@given(st.lists(st.integers(1, 70)), st.integers(1, 5))
def test_batches_hold_each_sentence_once_within_their_limits(lengths, most):
    sources = [["a"] * length for length in lengths]
    batches = list(length_batches(sources, 1023, most, 100))
    assert sorted(n for batch, _ in batches for n in batch) == list(range(len(lengths)))
    for batch, limit in batches:
        assert len(batch) <= most and len(batch) * max(lengths[n] for n in batch) <= 100
        assert all(3 * lengths[n] + 200 <= limit == output_limit(sources[n], 1023) for n in batch)


@pytest.mark.parametrize(
    ("lang", "line"),
    [
        ("en", "A dog runs on the beach. |Two women sit."),
        ("en", "Dr. Lee, 3.5 m from St. Mary, is reading. |A child sleeps."),
        ("en", "a dog runs. |two women sit! |why?"),
        ("en", 'A sign says "Stop. Go back." and a man reads it.'),
        ("en", "A shirt that says FROG! is red."),
        ("en", "1. See https://example.com/a?x=1.Y today. :)"),
        ("en", "Max. Load is 20 kg. |It takes 5 min. |We met Max. |He is approx. Two."),
        ("deu_Latn", "Der 2. Mann rennt. |Er ruft."),
        ("de_AT", "Der 2. Mann sieht z. B. Hunde. |Sie bellen."),
        ("zh", "一只狗在跑。|两个女人坐着！"),
        ("hi", "कुत्ता दौड़ता है। |बिल्ली सोती है।"),
    ],
)
def test_a_line_breaks_between_its_sentences_only(lang, line):
    assert split_sentences(line.replace("|", ""), language_of(lang)) == line.split("|")


@given(st.text('aA1 .!?"(。犬'), st.sampled_from(["en", "de", "ja", "xx"]))
def test_splitting_loses_no_character(line, lang):
    assert "".join(split_sentences(line, lang)) == line


def test_only_unseen_characters_are_respelt():
    assert respell("“Ｒex’s\u200c”—é 10²", set("012Rexs'\"- ")) == '"Rex\'s" - é 10²'
    assert respell("“a\u200cb”", set('ab"“”\u200c')) == "“a\u200cb”"


@pytest.mark.parametrize("path", ["stored/version1/export/model", "stored/version1/export/model/model.pt"])
def test_typed_lines_with_the_models_of_version_1(path):
    translator = Translator.load(ROOT / "tests" / path, beam=1)
    first, second, plain = translator.translate(["A red ball.", "A big box is left of a star.", "A flat box fits."])
    typed = ["A red ball. A big box is left of a star.", "A ﬂat b\u00adox\u200b ﬁts.", "\u200b", "“東京タワー” 2"]
    assert translator.translate(typed) == [f"{first} {second}", plain, *typed[2:]]
    assert translator.translate(["A red ball. 東京タワー"]) == [f"{first} 東京タワー"]


def test_pretokenized_text_is_not_split(model, monkeypatch):
    for pretokenized, sentences in ((True, 1), (False, 2)):
        translator, seen = Translator.load(model, pretokenized=pretokenized), []
        decode = translator._engine.translate
        monkeypatch.setattr(translator._engine, "translate", lambda x, *_, s=seen, to=decode: s.extend(x) or to(x))
        translator.translate(["rex runs . Dog runs ."])
        assert len(seen) == sentences


def test_memorised_captions_come_back_character_for_character(tmp_path):
    """The pairs hold spacing that Moses cannot restore, and outputs many times as long as their sources."""
    cases = CASES / "translate"
    pairs = [row for name in ("spacing", "long_output") for row in csv.reader(lines(cases / f"{name}.csv")[1:])]
    pairs += zip(lines(cases / "apostrophes.en"), lines(cases / "apostrophes.uk"), strict=True)
    sources, targets = ("".join(f"{text}\n" for text in side) for side in zip(*pairs, strict=True))
    for lang, text in (("en", sources), ("uk", targets)):
        (tmp_path / f"train.{lang}").write_text(text, "utf-8")
    prepare(tmp_path / "c", "en", "uk", train=tmp_path / "train", valid=tmp_path / "train")
    options = "--translation-ratio 1 --dropout 0 --max-epoch 100 --save-interval 100 --disable-validation --save-dir m"
    run(train_command("c", options=f"{options} --encoder-normalize-before --decoder-normalize-before"), cwd=tmp_path)
    export_model(tmp_path / "m", tmp_path / "model")
    for path in ("m", "model"):
        assert run(f"emmt translate {path}", cwd=tmp_path, stdin=sources).out == targets
    typed = ["Five sheep drink water. How is it going at Peter’s?", "A w\u00adooden boat ﬂoats.", "タワー"]
    expected = [f"{pairs[8][1]} {pairs[1][1]}", pairs[10][1], "タワー"]
    assert Translator.load(tmp_path / "model").translate(typed) == expected


def test_an_export_on_a_gpu_needs_cublas_12_and_finds_pip_s(model, monkeypatch, tmp_path, caplog):
    def load(path):
        if path != str(library) or not library.exists():
            raise OSError(path)

    library, devices, stock = tmp_path / "nvidia/cublas/lib/libcublas.so.12", [], ctranslate2.Translator
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("fairseq_emmt.translate.ct2_device.ctypes", SimpleNamespace(CDLL=load))
    monkeypatch.setattr(ctranslate2, "get_cuda_device_count", lambda: 1)
    monkeypatch.setattr(ctranslate2, "Translator", lambda path, device, **_: devices.append(device) or stock(path))
    with pytest.raises(InputError, match="--device cuda: .*`pip install nvidia-cublas-cu12`"):
        Translator.load(model, device="cuda")
    Translator.load(model, device="auto")
    library.parent.mkdir(parents=True)
    library.touch()
    Translator.load(model, device="auto")
    assert devices == ["cpu", "cuda"] and caplog.text.count("using the CPU, since CTranslate2") == 1


def test_bad_calls_are_refused(model, tmp_path):
    assert "does not exist" in refused(f"emmt translate {tmp_path}/none")
    for path, options, message in [
        (model, {"beam": 0}, "--beam"),
        (model, {"device": "gpu"}, "--device must be auto, cpu or cuda"),
        (model, {"corpus": tmp_path}, "needs no --corpus"),
        (tmp_path, {}, "holds no checkpoint"),
        (model / "spm.model", {}, "not a checkpoint"),
    ]:
        with pytest.raises(InputError, match=message):
            Translator.load(path, **options)
    with pytest.raises(TypeError, match="list of sentences"):
        Translator.load(model).translate("one sentence")


def test_raw_text_is_split_as_the_corpus_was(scenes, trained):
    loaded = Trained(trained)
    tokenizer, index = loaded.tokenizers[0], loaded.model.encoder.dictionary.index
    found = [[*map(index, tokenizer.encode(line))] for line in lines(scenes / "train.en")]
    assert found == [row.tolist() for row in loaded.token_ids("train", "en", 1000)]


def test_a_corpus_made_from_binaries_needs_its_own_subword_model(copier, toy, tmp_path):
    binaries = copier.parent / "corpus/bin"
    corpus = adopt_binaries(tmp_path / "adopted", "de", "en", binaries, tokenizer="moses", lowercase=True).root
    for wrong, message in ((None, "--subword-model"), (toy / "bin/spm.model", "splits only 0"), (copier, "not a Sent")):
        with pytest.raises(InputError, match=message):
            Translator.load(copier, corpus=corpus, subword_model=wrong)
    export = export_model(copier, tmp_path / "model", corpus=corpus, subword_model=binaries / "spm.model")
    assert Translator.load(export.root).translate(["Rex runs."]) == ["rex runs."]


def test_the_benchmark_times_the_same_translations_and_other_models_on_raw_text(copier, tmp_path):
    small = export_model(copier, tmp_path / "small", int8=True, slim=True, beam=1).root
    first, *rest = lines(copier.parent / "train.de")
    (raw := tmp_path / "raw.de").write_text("\n".join([f"Rex {first}", *rest]), "utf-8")
    printed = run(f"emmt bench translate {copier} --models {small} --sources {raw} --json").out
    rows = {row["name"]: row for row in json.loads(printed)}
    stock, ours, other = rows["fairseq-generate"], rows["ctranslate2"], rows.pop(str(small))
    assert ours["ratio"] == pytest.approx(ours["sentences_per_second"] / stock["sentences_per_second"])
    assert "ctranslate2-int8" in rows and [row["bleu"] for row in rows.values()] == pytest.approx([100] * 3)
    assert 90 < other["bleu"] < 100 and other["bleu_change"] == pytest.approx(other["bleu"] - 100)
    assert other["megabytes"] == pytest.approx(sum(f.stat().st_size for f in small.rglob("*") if f.is_file()) / 1e6)
    assert rows["ctranslate2-int8"]["megabytes"] == pytest.approx(other["megabytes"], rel=0.01)
    raw.write_text(first, "utf-8")
    assert "raw.de" in refused(f"emmt bench translate {copier} --models {small} --sources {raw}")
