"""The pretrained backbone, against transformers itself."""

import copy
import json
import shutil
from argparse import Namespace

import ctranslate2
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from fairseq_emmt import Translator
from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.export.folder import export_model
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.fusion.registry import OURS
from fairseq_emmt.prepare.features.arrays import import_array
from fairseq_emmt.prepare.text import prepare
from fairseq_emmt.pretrained.public import PublicModel
from fairseq_emmt.translate.untouched import Untouched
from fairseq_emmt.translate.vocabulary import Vocabulary

from commands import refused, run
from fake_gpu import check_task
from toys import OPTIONS, generate_command, lines, save_checkpoint

# How each family's own documentation asks for German: a prefix, the two languages, and what an output starts with.
FAMILIES = {
    "t5": ("translate English to German: ", None, ["<pad>"]),
    "t5-untied": ("translate English to German: ", None, ["<pad>"]),
    "madlad": ("<2de> ", None, ["<unk>"]),
    "marian": (">>deu<< ", None, ["<pad>"]),
    "m2m100": ("", ("en", "de"), ["</s>", "__de__"]),
    "nllb": ("", ("eng_Latn", "deu_Latn"), ["</s>", "deu_Latn"]),
    "mbart": ("", ("en_XX", "de_DE"), ["de_DE"]),
    "mbart50": ("", ("en_XX", "de_DE"), ["</s>", "de_DE"]),
}
ON_THE_ENCODER = {"parallel-rcnn", "imagination", "ctx-mul", "image-word", "gumbel-attention", "gated"}
ON_THE_ENCODER |= {"selective-attention"}


class Oracle:
    def __init__(self, folder, family):
        self.prefix, langs, start = FAMILIES[family]
        self.model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
        if family == "madlad" and "shared.weight" not in (stored := load_file(folder / "model.safetensors")):
            self.model.encoder.embed_tokens.weight = torch.nn.Parameter(stored["decoder.embed_tokens.weight"])
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        if langs:
            self.tokenizer.src_lang, self.tokenizer.tgt_lang = langs
        self.start = self.tokenizer.convert_tokens_to_ids(start)

    @torch.no_grad()
    def scores(self, source, target):
        """The log-probability of each token of `target`."""
        wanted = [*self.tokenizer(text_target=target, add_special_tokens=False).input_ids, self.tokenizer.eos_token_id]
        inputs = self.tokenizer(self.prefix + source, return_tensors="pt")
        logits = self.model(**inputs, decoder_input_ids=torch.tensor([[*self.start, *wanted[:-1]]])).logits[0]
        return logits[-len(wanted) :].log_softmax(-1).gather(1, torch.tensor(wanted)[:, None])[:, 0]

    def greedy(self, source, steps):
        inputs, start = self.tokenizer(self.prefix + source, return_tensors="pt"), torch.tensor([self.start])
        rules = {"max_new_tokens": steps, "min_new_tokens": 1, "suppress_tokens": [self.tokenizer.pad_token_id]}
        rules["decoder_start_token_id"] = self.start[0]
        found = self.model.generate(**inputs, decoder_input_ids=start, num_beams=1, forced_eos_token_id=None, **rules)
        return [t for t in found[0, len(self.start) :].tolist() if t != self.tokenizer.eos_token_id]


@pytest.fixture(scope="module")
def trainer(build, prepared):
    def trainer(family, task="emmt_multitask", corpus=None, **options):
        return build("pretrained", f"--task {task}", corpus or prepared(family), **options)

    return trainer


def batch_of(task, split="test"):
    task.load_dataset(split)
    dataset = task.dataset(split)
    return dataset.collater([dataset[line] for line in range(6)])


@torch.no_grad()
def our_scores(model, batch):
    found = model.eval()(**batch["net_input"])[0].log_softmax(-1).gather(2, batch["target"][..., None])[..., 0]
    return {int(line): row[target != 1] for line, row, target in zip(batch["id"], found, batch["target"], strict=True)}


def assert_scores_are(oracle, model, batch, corpus):
    assert (batch["net_input"]["src_tokens"] == 1).any()
    sources, targets = (lines(corpus / f"text/test.{lang}") for lang in ("en", "de"))
    for line, found in our_scores(model, batch).items():
        torch.testing.assert_close(found, oracle.scores(sources[line], targets[line]), atol=2e-4, rtol=1e-4)


def assert_greedy_is(oracle, task, model, batch, corpus, steps):
    sources, words = lines(corpus / "text/test.en"), task.target_dictionary
    found = task.build_generator([model], Namespace(beam=1, max_len_b=steps)).generate([model], batch)
    for line, (best,) in zip(batch["id"], found, strict=True):
        # The spare rows of a table have no token, and we name them by their number, which new letters have raised.
        tokens, new = (words[token] for token in best["tokens"][:-1]), model.record["config"]["vocab_size"]
        new -= oracle.model.config.vocab_size
        ids = [
            int(t[10:]) - new if t.startswith("madeupword") else oracle.tokenizer.convert_tokens_to_ids(t)
            for t in tokens
        ]
        assert ids == oracle.greedy(sources[line], steps)


def without_new_letters(made, oracle):
    """Its model, unable to write what transformers' own has no row for."""
    model, letters = copy.deepcopy(made.model), made.task.corpus.language("de")["pretrained"]["letters"]
    new = [made.task.tgt_dict.index(letter) for letter in letters if letter not in oracle.tokenizer.get_vocab()]
    model.decoder.output_projection.bias[new] = -1000
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_it_starts_as_transformers_own_and_exports_what_it_has_learnt(trainer, public, prepared, family, tmp_path):
    made, corpus = trainer(family, translation_ratio=1), prepared(family)
    oracle, batch = Oracle(public(family), family), batch_of(made.task)
    assert_scores_are(oracle, model := without_new_letters(made, oracle), batch, corpus)
    assert_greedy_is(oracle, made.task, model, batch, corpus, 8)

    before = our_scores(made.model, batch)
    for _ in range(40):
        made.train_step([batch])
    assert all(found.sum() > before[line].sum() for line, found in our_scores(made.model, batch).items())
    export = export_model(save_checkpoint(made, tmp_path / "a.pt"), tmp_path / "model", int8=False)
    assert_scores_are(Oracle(export.root / "transformers", family), made.model, batch, corpus)
    sources = lines(corpus / "text/test.en")[:2]
    ours, converted = (Translator.load(path, beam=1).translate(sources) for path in (tmp_path / "a.pt", export.root))
    assert [line[:30] for line in ours] == [line[:30] for line in converted] and all(ours)


def test_the_real_t5_small_is_transformers_own(build, scenes, tmp_path):
    data = {"train": scenes / "train", "valid": scenes / "valid", "tests": {"test": scenes / "test"}}
    corpus = prepare(tmp_path / "corpus", "en", "de", **data, pretrained="google-t5/t5-small").root
    made, oracle = build("pretrained", corpus=corpus, translation_ratio=1), Oracle("google-t5/t5-small", "t5")
    assert_scores_are(oracle, model := without_new_letters(made, oracle), batch := batch_of(made.task), corpus)
    assert_greedy_is(oracle, made.task, model, batch, corpus, 12)


@pytest.mark.parametrize(
    ("family", "scheme", "filler"),
    [("t5", "SR", "vo"), ("t5", "SS", "mlm"), ("mbart", "SS", "ro"), ("mbart", "T", "rw")],
)
def test_it_rebuilds_and_its_search_equals_teacher_forcing(trainer, family, scheme, filler):
    made = trainer(family, scheme=scheme, filler=filler, rdrop_alpha=1.0, precision="bf16")
    batch = next(b for b in made.get_train_iterator(1).next_epoch_itr() if "slots" in b["net_input"])
    made.train_step([batch])
    reached = {name.split(".")[0] for name, weight in made.model.named_parameters() if weight.grad is not None}
    assert ("reconstruction_decoder" in reached, "filler" in reached) == (scheme != "T", filler != "rw")
    model, inputs = made.model.eval(), batch["net_input"]
    search = made.task.build_generator([model.reconstructor()], Namespace(beam=3, min_len=5, max_len_b=5))
    found = [beams[-1] for beams in search.generate([model], batch)]
    tokens = torch.stack([hypothesis["tokens"] for hypothesis in found])
    forced = model(**inputs | {"prev_output_tokens": tokens.roll(1, 1)})[0].log_softmax(-1).gather(2, tokens[..., None])
    stepwise = torch.stack([hypothesis["positional_scores"] for hypothesis in found])
    torch.testing.assert_close(stepwise, forced[..., 0], atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("t5", {"scheme": "SS"}),
        ("mbart", {}),
        ("marian", {"translation_ratio": 1}),
        ("m2m100", {"translation_ratio": 1}),
    ],
)
def test_it_trains_on_a_fake_gpu(trainer, family, options):
    made = trainer(family, **options)
    assert check_task(made.task, made.model, made.criterion)


@pytest.fixture(scope="module")
def pictured(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictured")
    corpus = Corpus.open(shutil.copytree(prepared("t5"), folder / "corpus"))
    for split in ("train", "test"):
        for shape in ((9,), (9, 2, 2)):
            np.save(folder / "array.npy", np.random.default_rng(1).normal(size=(len(corpus.images(split)), *shape)))
            import_array(corpus.root, folder / "array.npy", split)
    return corpus.root


@pytest.mark.parametrize("method", OURS)
def test_a_fusion_method_works_on_the_encoder_or_is_refused_with_the_reason(trainer, pictured, method):
    if method not in ON_THE_ENCODER:
        with pytest.raises(InputError, match=r"does not go with --arch emmt_pretrained: \w+ \w+"):
            trainer("t5", "multimodal_translation", pictured, fusion=method)
        return
    made = trainer("t5", "multimodal_translation", pictured, fusion=method)
    made.train_step([batch_of(made.task, "train")])
    assert all(weight.grad is not None for weight in made.model.fusion.parameters())
    together, dataset = our_scores(made.model, batch_of(made.task)), made.task.dataset("test")
    for line, found in together.items():
        torch.testing.assert_close(our_scores(made.model, dataset.collater([dataset[line]]))[line], found)


def test_the_commands_train_resume_decode_and_deploy_without_the_public_model(public, scenes, tmp_path):
    shutil.copytree(public("m2m100"), tmp_path / "public")
    data = f"--train {scenes}/train --valid {scenes}/valid --test {scenes}/test"
    run(f"emmt prepare corpus -s en -t de {data} --pretrained public", cwd=tmp_path)
    train = f"fairseq-train corpus/bin {OPTIONS} --arch emmt_pretrained --translation-ratio 1 --no-epoch-checkpoints"
    run(train, "--max-epoch", "1", cwd=tmp_path)
    assert "Loaded checkpoint" in run(train, "--max-epoch", "4", cwd=tmp_path).log
    shutil.rmtree(tmp_path / "public")

    last = "checkpoints/checkpoint_last.pt"
    decoded = run(generate_command("corpus", last, "--beam 1"), cwd=tmp_path).decoded()
    gate = "--task multi_source_paraphrase --arch moe_ensemble --criterion cross_entropy --optimizer rmsprop --lr 0"
    gate += f" --experts {last}:{last} --batch-size 64 --max-update 1 --num-workers 0 --save-dir gate"
    run(f"fairseq-train corpus/bin --user-dir fairseq_emmt {gate}", cwd=tmp_path)
    assert run(generate_command("corpus", "gate/checkpoint_last.pt", "--beam 1"), cwd=tmp_path).decoded() == decoded

    assert "as a folder of transformers" in run("emmt export checkpoints -o model", cwd=tmp_path).out
    run("emmt export checkpoints -o model --no-int8 --overwrite", cwd=tmp_path)
    source = lines(scenes / "test.en")[0]
    # The engine's first search, since a translator searches again when a model repeats itself, as this one does.
    own = Tokenizer.of(Corpus.open(tmp_path / "corpus"), "en")
    (found,) = Translator.load(tmp_path / "model", beam=1)._engine.translate([own.encode(source)])
    assert own.decode(found.pieces)[:40] == " ".join(decoded[0].split())[:40] != ""
    # transformers needs to be told nothing more.
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model/transformers")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "model/transformers")
    output = model.generate(**tokenizer(source, return_tensors="pt"), num_beams=1, max_length=60)[0]
    assert tokenizer.decode(output, skip_special_tokens=True)[:20] == decoded[0][:20]


def test_the_benchmark_s_plain_loop_trains_on_the_same_batches(prepared):
    (row,) = json.loads(run(f"emmt bench train {prepared('mbart')} --cpu --warm-up 5 --updates 5 --json").out)
    assert row["name"] == "pretrained" and row["stock"]["step"] == "a transformers loop in float32"
    assert row["stock"]["tokens"] == pytest.approx(row["ours"]["tokens"], abs=1)


@pytest.mark.parametrize("name", ["marian", "google-t5/t5-small"])
def test_invisible_characters_are_put_to_it_as_in_training(public, name):
    model = PublicModel(name if "/" in name else str(public(name)))
    tokenizer = model.tokenizers(("en", "de"))[0]
    vocabulary = Vocabulary(tokenizer, model.dictionary().symbols, "public")
    # Beside a digit or in right-to-left text, each of these means something, and a corpus keeps it.
    for text in ("1\u200c2", "ب\u200cب", "ب\u200fب", "ก\u200bก"):
        assert tokenizer.segment(vocabulary.stored_form(text)).pieces == tokenizer.encode(text)


def test_translate_runs_a_public_model_as_it_is():
    command = "emmt translate google-t5/t5-small"
    assert run(f"{command} -s en -t de", stdin="The house is red.\n").out == "Das Haus ist rot.\n"
    assert "give its languages with -s and -t" in refused(command)


def test_a_marian_model_with_added_tokens_exports_and_never_writes_its_padding(public, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(public("marian"))
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(public("marian"))
    model.resize_token_embeddings(len(tokenizer) + tokenizer.add_tokens(["<brand>"]), mean_resizing=False)
    model.final_logits_bias[0, tokenizer.pad_token_id] = 50
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path / "tuned")
    root = export_model(tmp_path / "tuned", tmp_path / "model", source_lang="en", target_lang="de").root
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(root / "transformers")
    inputs = tokenizer(">>deu<< a ball", return_tensors="pt")
    found = tokenizer.convert_ids_to_tokens(model.generate(**inputs, num_beams=1, min_length=6, max_length=6)[0, 1:4])
    (converted,) = ctranslate2.Translator(str(root / "ctranslate2")).translate_batch(
        [tokenizer.convert_ids_to_tokens(inputs.input_ids[0])],
        beam_size=1,
        min_decoding_length=3,
        max_decoding_length=3,
    )
    assert converted.hypotheses[0] == found and "<pad>" not in found


def test_a_model_s_own_code_and_pickled_objects_are_never_run(public, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    folder = shutil.copytree(public("t5"), tmp_path / "model")
    (folder / "mine.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    config = json.loads((folder / "config.json").read_bytes())
    config["auto_map"] = {"AutoConfig": "mine.Config", "AutoModelForSeq2SeqLM": "mine.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    Untouched(str(folder), ("en", "de"))
    (folder / "model.safetensors").unlink()
    torch.save({"shared.weight": Trap()}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="cannot load the model"):
        Untouched(str(folder), ("en", "de"))
    assert not (tmp_path / "sprung").exists()


def test_it_needs_a_corpus_in_its_own_subwords(build):
    with pytest.raises(InputError, match="emmt prepare ... --pretrained NAME"):
        build("pretrained")
