"""Decoding several splits with one loaded model, and scoring them.

The output is fairseq-generate's. That command would load the model for each split, and fetch every word of every
source from the GPU on its own.
"""

import ast
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from fairseq import checkpoint_utils, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from torch.nn.utils.rnn import pad_sequence

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.hypotheses import read_outputs
from fairseq_emmt.evaluate.score import Scorer
from fairseq_emmt.experiment.parsed import parse
from fairseq_emmt.experiment.settings import DecodingJob
from fairseq_emmt.fast.search import BatchedSearch
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.formats.runs import Run, RunScores
from fairseq_emmt.formats.text import decode_lines, squeeze


@dataclass(frozen=True)
class Decoded:
    """The best output for each line that the task offers, in corpus order."""

    outputs: dict[int, str]
    warnings: list[str]


class Decoder:
    def __init__(self, arguments: list[str]) -> None:
        self.cfg = cfg = convert_namespace_to_omegaconf(parse(arguments, training=False))
        self.cuda = torch.cuda.is_available() and not cfg.common.cpu
        self.task = tasks.setup_task(cfg.task)
        overrides = ast.literal_eval(cfg.common_eval.model_overrides)
        paths = utils.split_paths(cfg.common_eval.path)
        self.models, self.saved = checkpoint_utils.load_model_ensemble(paths, overrides, self.task)
        for model in self.models:
            model.to("cuda" if self.cuda else "cpu", torch.float16 if cfg.common.fp16 else None)
            model.prepare_for_inference_(cfg)

    def decode(self, split: str, tokenizer: Tokenizer) -> Decoded:
        cfg, task, found, runaways = self.cfg, self.task, {}, []
        np.random.seed(cfg.common.seed)
        utils.set_torch_seed(cfg.common.seed)
        task.load_dataset(split, task_cfg=self.saved.task)
        batches = task.get_batch_iterator(
            task.dataset(split),
            max_tokens=cfg.dataset.max_tokens,
            max_sentences=cfg.dataset.batch_size,
            max_positions=utils.resolve_max_positions(task.max_positions(), *(m.max_positions() for m in self.models)),
            required_batch_size_multiple=cfg.dataset.required_batch_size_multiple,
            seed=cfg.common.seed,
        )
        generator = BatchedSearch.replacing(task.build_generator(self.models, cfg.generation))
        dictionary = task.target_dictionary
        unwanted = {dictionary.pad(), *getattr(generator, "symbols_to_strip_from_output", [generator.eos])}
        for batch in batches.next_epoch_itr(shuffle=False):
            beams = task.inference_step(generator, self.models, utils.move_to_cuda(batch) if self.cuda else batch)
            best = pad_sequence([beam[0]["tokens"] for beam in beams], True, dictionary.pad()).tolist()
            # As fairseq's search works it out. An output that goes on is ended there, with one more token.
            longest = int(generator.max_len_a * batch["net_input"]["src_tokens"].size(1) + generator.max_len_b)
            for line, tokens, beam in zip(batch["id"].tolist(), best, beams, strict=True):
                runaways += [line] * (len(beam[0]["tokens"]) > min(longest, generator.max_len - 1))
                found[line] = tokenizer.merge(dictionary.string(tokens, extra_symbols_to_ignore=unwanted).split(" "))
        named = ", ".join(str(line + 1) for line in sorted(runaways)[:10]) + ", ..." * (len(runaways) > 10)
        cut = f"{len(runaways)} output(s) ran on to the length limit and were cut there (line {named})"
        return Decoded(dict(sorted(found.items())), [cut] * bool(runaways))


def save_output(run: Run, corpus: Corpus, output: DecodingJob, decoded: Decoded) -> RunScores:
    found = decoded.outputs
    references = corpus.sentences(output.split, output.lang)
    whole = list(found) == list(range(len(references)))
    if not found or not (whole or output.extra):
        raise InputError(f"{len(found)} of the {len(references)} sentences of {output.split} were decoded")
    # As any reader of the file will see them: joined subwords need not be in normal form.
    lines = list(map(squeeze, decode_lines("".join(f"{text}\n" for text in found.values()).encode(), output.name)))
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, output.name)
        log.write_text("".join(f"D-{line}\t0\t{text}\n" for line, text in zip(found, lines, strict=True)), "utf-8")
        reference = corpus.root / "text" / f"{output.split}.{output.lang}"
        (scored,), wanted = read_outputs([log], reference, output.extra)
    scorer = Scorer(reference, wanted)
    values = scorer.scores(scored, output.name)
    statistics = {"bleu": scorer.counts(scored), **scorer.ter(scored)[1]}
    values.warnings.extend(decoded.warnings)
    hashes = hash_value(lines), hash_value(references)
    scores = RunScores(output.split, output.lang, *hashes, asdict(values), statistics, None if whole else list(found))
    run.write_hypotheses(output.name, lines)
    run.write_scores(output.name, scores)
    return scores
