"""The gate over frozen experts, against fairseq's own ensemble and the experts' own checkpoints."""

import json
import pickle
import random
import shlex
import shutil
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from fairseq import metrics, options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.sequence_generator import SequenceGenerator

from fairseq_emmt import Translator, register
from fairseq_emmt.compat.storage import load_checkpoint, save_checkpoint
from fairseq_emmt.errors import InputError
from fairseq_emmt.export.folder import export_model
from fairseq_emmt.prepare.text import prepare
from fairseq_emmt.translate.trained import Trained

from commands import run
from fake_gpu import check_task
from toys import ROOT, generate_command, lines, train_command

GATE = (
    "--user-dir fairseq_emmt --task multi_source_paraphrase --arch moe_ensemble --criterion cross_entropy "
    "--optimizer rmsprop --lr 0.01 --batch-size 16 --num-workers 0 --log-format simple --no-epoch-checkpoints"
)


def gate_command(corpus, experts, extra=""):
    return f"fairseq-train {corpus}/bin {GATE} --experts {':'.join(map(str, experts))} {extra}"


def start(corpus, experts, folder, extra=""):
    """A gate's task and new model, in this process."""
    register()
    arguments = shlex.split(gate_command(corpus, experts, f"--save-dir {folder} {extra}"))[1:]
    cfg = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), arguments))
    task = tasks.setup_task(cfg.task)
    return task, task.build_model(cfg.model), task.build_criterion(cfg.criterion)


@pytest.fixture(scope="module")
def experts(paraphrased, trained, tmp_path_factory):
    """An EMMT Transformer, a narrower LSTM of both methods, and a stock Transformer."""
    folder = tmp_path_factory.mktemp("experts")
    extra = "--task multi_source_paraphrase --system deletion --reconstruct --scheme SS --encoder-embed-dim 24"
    run(train_command(paraphrased, "lstm", f"{extra} --max-epoch 2 --lr 0.03 --save-dir {folder}"))
    stock = export_model(trained / "checkpoint2.pt", folder / "stock").root / "model.pt"
    return [trained / "checkpoint3.pt", folder / "checkpoint_last.pt", stock]


@pytest.fixture(scope="module")
def mixture(toy, experts, tmp_path_factory):
    """A trained gate's checkpoint. The files that it took its experts from are gone."""
    folder = tmp_path_factory.mktemp("mixture")
    copies = [shutil.copy(expert, folder / f"expert{number}.pt") for number, expert in enumerate(experts)]
    extra = """--max-epoch 3 --num-workers 1 --eval-bleu --eval-bleu-args '{"max_len_b": 20, "beam": 1}'"""
    log = run(gate_command(toy, copies, extra), cwd=folder).log
    assert log.count("running the experts once over") == 2 and log.count("| bleu ") == 3
    for copy in copies:
        copy.unlink()
    assert {path.name for path in (folder / "checkpoints").iterdir()} == {"checkpoint_best.pt", "checkpoint_last.pt"}
    return folder / "checkpoints/checkpoint_last.pt"


def test_a_flat_gate_is_fairseq_s_ensemble(toy, experts, mixture, tmp_path):
    state = load_checkpoint(mixture)
    for name in ("weight", "bias"):
        state["model"][f"decoder.gate.output.{name}"].zero_()
    save_checkpoint(state, tmp_path / "flat.pt")
    ours, stock = (
        run(generate_command(toy, path, "--beam 4 --nbest 4"))
        for path in (tmp_path / "flat.pt", ":".join(map(str, experts)))
    )
    tokens = [[line.split("\t")[::2] for line in r.out.splitlines() if line.startswith("H-")] for r in (ours, stock)]
    assert tokens[0] == tokens[1] and len(tokens[0]) == 64
    assert ours.scores() == pytest.approx(stock.scores(), abs=1e-4)


def test_the_experts_do_not_move(experts, mixture):
    weights = load_checkpoint(mixture)["model"]
    assert weights["decoder.gate.output.weight"].any()
    for number, path in enumerate(experts):
        for name, weight in load_checkpoint(path)["model"].items():
            half, _, rest = name.partition(".")
            if half in ("encoder", "decoder") and not name.endswith("_float_tensor"):
                assert torch.equal(weights[f"{half}.experts.{number}.{rest}"], weight), name
    assert not any("reconstruction" in name or "filler" in name for name in weights)


def test_beam_scores_equal_teacher_forced_ones_from_the_experts_own_checkpoints(toy, experts, mixture, tmp_path):
    model, members = Trained(mixture).model, [Trained(path, toy).model for path in experts]
    gate = model.decoder.gate
    task = start(toy, experts, tmp_path)[0]
    pairs = task.load_pairs("test")
    batch = pairs.collater([pairs[line] for line in range(len(pairs))])
    found = SequenceGenerator([model], model.decoder.dictionary, beam_size=4, max_len_b=40).generate([model], batch)
    assert len({len(hypothesis["tokens"]) for hypotheses in found for hypothesis in hypotheses}) > 2
    spread = 0
    for line, hypotheses in zip(batch["id"], found, strict=True):
        for hypothesis in hypotheses:
            target = hypothesis["tokens"][None]
            inputs = pairs.src[line][None], torch.tensor([pairs.src_sizes[line]]), target.roll(1)
            states = [m.decoder.extract_features(inputs[2], m.encoder(*inputs[:2]))[0] for m in members]
            weights = gate.output(gate.lstm(torch.cat(states, -1))[0].tanh()).softmax(-1)  # (1, time, experts)
            mixed = sum(weights[..., [k]] * m(*inputs)[0].softmax(-1) for k, m in enumerate(members))
            torch.testing.assert_close(model(*inputs)[0].exp(), mixed)
            scores = mixed.gather(2, target[..., None]).log().flatten()
            torch.testing.assert_close(hypothesis["positional_scores"], scores, atol=1e-4, rtol=0)
            spread = max(spread, weights.std(1).max())
    assert spread > 0.005  # the gate does change within a sentence, by far more than the tolerance


def test_the_stored_outputs_give_the_loss_and_gradient_of_the_whole_model(toy, experts, tmp_path):
    task, model, criterion = start(toy, experts, tmp_path, "--gate-dropout 0")
    torch.nn.init.normal_(model.decoder.gate.output.weight)
    task.load_dataset("train")
    dataset, learning = task.dataset("train"), [weight for weight in model.parameters() if weight.requires_grad]
    assert learning == list(model.decoder.gate.parameters())
    model.train()
    dataset.batch_by_size(dataset.ordered_indices(), max_sentences=50)
    chosen = [7, 150, 3, 88, 41]
    whole = criterion(model, dataset.dataset.collater([dataset.dataset[line] for line in chosen]))
    model.encoder.experts = model.decoder.experts = None
    stored = criterion(model, dataset.collater(chosen))
    assert stored[1] == whole[1] and stored[0].item() == pytest.approx(whole[0].item(), rel=1e-4)
    for ours, theirs in zip(*(torch.autograd.grad(loss, learning) for loss, *_ in (stored, whole)), strict=True):
        assert 0 < (ours - theirs).norm() < 0.005 * theirs.norm()  # the states were rounded to float16


def test_a_gate_learns_from_a_sample_of_captions_with_their_paraphrases(paraphrased, experts, tmp_path):
    task = start(paraphrased, experts, tmp_path, "--gate-paraphrases --gate-captions 10")[0]
    for split in ("train", "valid"):
        task.load_dataset(split)
    train, originals = task.dataset("train"), task.load_pairs("train")
    indices = np.concatenate(train.batch_by_size(train.ordered_indices(), max_sentences=16))
    captions = np.unique(indices % 160)
    assert len(captions) == 10 and len(set(indices)) == 50 and captions.max() > 9
    assert len(train.states) == 5 * originals.tgt_sizes[captions].sum()
    reworded = {index % 160 for index in indices if not train.dataset.src[index].equal(originals.src[index % 160])}
    assert reworded == {line for line in captions if line % 4 != 3}
    assert len(task.dataset("valid").ordered_indices()) == 12


def test_validation_gives_the_mean_weights_and_the_loss_of_equal_ones(toy, experts, tmp_path):
    task, model, criterion = start(toy, experts, tmp_path)
    task.load_dataset("valid")
    dataset = task.dataset("valid")
    batch = dataset.collater(dataset.batch_by_size(dataset.ordered_indices(), max_sentences=50)[0].tolist())
    flat_loss, tokens, _ = task.valid_step(batch, model, criterion)
    model.decoder.gate.output.bias.data = torch.tensor([0.5, 0.3, 0.2]).log()
    with metrics.aggregate(new_root=True) as meters:
        task.reduce_metrics([task.valid_step(batch, model, criterion)[2]], criterion)
    shown = meters.get_smoothed_values()
    assert [shown[f"weight_{number}"] for number in (1, 2, 3)] == pytest.approx([0.5, 0.3, 0.2])
    assert shown["uniform_loss"] == pytest.approx(flat_loss.item() / tokens / np.log(2), abs=1e-3)


def test_the_gate_trains_on_a_fake_gpu(toy, experts, tmp_path):
    assert check_task(*start(toy, experts, tmp_path))


def test_a_spawned_loader_shares_the_states_file_and_gets_the_same_batch(toy, experts, tmp_path):
    task = start(toy, experts, tmp_path)[0]
    task.load_dataset("train")
    dataset = task.dataset("train")
    dataset.batch_by_size(dataset.ordered_indices(), max_sentences=50)
    sent = ForkingPickler.dumps(dataset)
    assert len(sent) < dataset.states.nbytes / 4
    torch.testing.assert_close(pickle.loads(sent).collater([7, 150, 3]), dataset.collater([7, 150, 3]))


def test_emmt_translate_takes_a_mixture_and_export_says_why_not(toy, mixture, tmp_path):
    expected = run(generate_command(toy, mixture, "--max-len-a 0 --max-len-b 296")).decoded()
    found = Translator.load(mixture, pretokenized=True, beam=2).translate(lines(toy / "text/test.en"))
    assert found == list(expected.values())
    with pytest.raises(InputError, match="it is a mixture"):
        export_model(mixture, tmp_path / "model")


def test_unfit_experts_are_refused(toy, toy_copy, experts, mixture, tmp_path):
    for path in toy_copy.glob("bin/dict.*"):
        path.write_text("\n".join(lines(path)[::-1]), "utf-8")
    for name, setting in {
        "stock": {"data": f"{toy_copy}/bin"},
        "back": {"source_lang": "de", "target_lang": "en"},
    }.items():
        state = load_checkpoint(experts[2])
        state["cfg"]["task"] |= setting
        save_checkpoint(state, tmp_path / name)
    for other, extra, expected in [
        (ROOT / "tests/stored/version1/lstm/checkpoint_last.pt", "", "other dictionaries"),
        (tmp_path / "stock", "", "other dictionaries"),
        (tmp_path / "back", "", "translates de to en, not en to de"),
        (mixture, "", "must be an LSTM or a Transformer"),
        ("", "", "two or more"),
        (experts[1], "--criterion label_smoothed_cross_entropy", "--criterion cross_entropy"),
        (experts[1], "--gate-captions 0", "1 or more"),
    ]:
        with pytest.raises(InputError, match=expected):
            start(toy, [experts[0], other], tmp_path, extra)


def test_where_each_expert_knows_one_part_the_gate_beats_the_uniform_ensemble(tmp_path):
    """Word n translates to word n. Each expert has learnt a wrong word for every word of the other's half."""
    draw = random.Random(0)
    for split, wrong in {"train": (), "valid": (), "test": (), "low": range(4, 8), "high": range(4)}.items():
        count = 40 if split in ("valid", "test") else 240
        sentences = [draw.choices(range(half, half + 4), k=2) for half in draw.choices((0, 4), k=count)]
        (tmp_path / f"{split}.en").write_text("".join(f"e{a} e{b}\n" for a, b in sentences))
        german = (" ".join(f"d{word ^ 1 if word in wrong else word}" for word in words) for words in sentences)
        (tmp_path / f"{split}.de").write_text("\n".join(german))
    splits = {name: tmp_path / name for name in ("test", "low", "high")}
    data = {"train": tmp_path / "train", "valid": tmp_path / "valid", "tests": splits}
    corpus = prepare(tmp_path / "corpus", "en", "de", pretokenized=True, subwords="none", **data).root
    experts = [tmp_path / f"{part}.run/checkpoint_last.pt" for part in ("low", "high")]
    for part in ("low", "high"):
        extra = f"--translation-ratio 1 --train-subset {part} --dropout 0 --max-epoch 8 --save-interval 8"
        run(
            train_command(corpus, "lstm", f"{extra} --lr 0.03 --disable-validation --save-dir {part}.run"), cwd=tmp_path
        )
    run(gate_command(corpus, experts, "--max-epoch 6 --save-interval 6 --validate-interval 6"), cwd=tmp_path)

    references = lines(corpus / "text/test.de")
    uniform = run(generate_command(corpus, ":".join(map(str, experts)), "--post-process none")).decoded().values()
    gated = Translator.load(tmp_path / "checkpoints", pretokenized=True, beam=2).translate(
        lines(corpus / "text/test.en")
    )
    right = [sum(a == b for a, b in zip(outputs, references, strict=True)) for outputs in (uniform, gated)]
    assert right[0] < 28 and right[1] > 35, right


@pytest.mark.parametrize("name", ["mixture", "multi_source"])
def test_stored_checkpoints_give_the_scores_that_they_gave(name):
    stored = ROOT / "tests/stored/version1/mixtures"
    found = run(generate_command(ROOT / "tests/stored/version1/corpus", stored / f"{name}.pt", "--score-reference"))
    assert found.scores() == pytest.approx(json.loads((stored / "scores.json").read_bytes())[name], abs=1e-3)
