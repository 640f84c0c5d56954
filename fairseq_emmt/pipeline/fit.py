"""The stage that trains, with fairseq-train."""

import logging
import re
import shlex
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from fairseq_emmt.core.device import best_device
from fairseq_emmt.errors import OUT_OF_MEMORY
from fairseq_emmt.pipeline import sizing
from fairseq_emmt.pipeline.objects import FindObjects
from fairseq_emmt.pipeline.read import Read
from fairseq_emmt.pipeline.recipe import Recipe, choose_recipe
from fairseq_emmt.pipeline.request import named_files
from fairseq_emmt.pipeline.resources import Needs, cpu_flops
from fairseq_emmt.pipeline.run import Stage, Work
from fairseq_emmt.training import launch, logs
from fairseq_emmt.training.options import Options

logger = logging.getLogger(__name__)

# These leave the weights as they are, so training goes on after a change of them.
HARMLESS = "--save-interval --save-interval-updates --keep-interval-updates --num-workers --tensorboard-logdir".split()
_UNREAD = re.compile(r"/valid\.|\.rows\.npy$")  # a corpus's files that training does not read
_BAR = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}{postfix}]"
_SIDES, _POSITIONS = ("source", "target"), 1024  # the task's own limit, unless an option names another
_LIBRARIES = 0.8e9  # bytes of a trainer's process without a model
_SHORT_RUN = 2e12  # operations. Less takes under a minute of one core, and is not worth a trial
_TRIAL_SECONDS, _TRIAL_UPDATES = 12, 7


@dataclass(frozen=True)
class Fit(Stage):
    name, doing = "fit", "to train"
    read: Read
    objects: FindObjects | None

    def recipe(self, work: Work) -> Recipe:
        return choose_recipe(self.request, work.folder(self.read), self.request.images is not None)

    def checkpoint(self, work: Work) -> Path:
        return work.folder(self) / "checkpoint_last.pt"

    def too_long(self, work: Work, positions: Sequence[int]) -> int:
        """How many pairs fairseq leaves out, for a model with these limits on its source and its target."""
        args, lengths = self.recipe(work).args, self.recipe(work).lengths
        limits = np.minimum(positions, [getattr(args, f"max_{side}_positions", _POSITIONS) for side in _SIDES])
        return int((lengths > np.minimum(limits, args.max_tokens or limits)[:, None]).any(0).sum())

    def inputs(self, work: Work) -> Any:
        """Not the held-out pairs, so other ones need no new training."""
        corpus, options = self.read.corpus(work), self.recipe(work).options
        files = {name: sha256 for name, sha256 in corpus.manifest["files"].items() if not _UNREAD.search(name)}
        start = [self.request.start, named_files(options)]
        settings = options.without(*HARMLESS, "--init-from").table()
        return [files, self.objects and work.key(self.objects), start, settings]

    def check(self, work: Work) -> Needs:
        recipe = self.recipe(work)
        # A checkpoint has the weights and two moments of each. On a CPU the gradients and activations come on top.
        checkpoint, on_cpu = 12 * recipe.weights, best_device().type == "cpu"
        # Each is written beside the one that it replaces, and one from the middle of an epoch is kept twice.
        copies = 4 if 0 < recipe.args.save_interval_updates < sizing.updates(recipe.options, recipe.amount) else 2
        written = sum(path.stat().st_size for path in work.folder(self).glob("*.pt"))
        return Needs(_LIBRARIES + checkpoint + 8 * recipe.weights * on_cpu, max(0, copies * checkpoint - written))

    def seconds(self, work: Work) -> float:
        """By a trial, since the kernels, the precision and the device change the speed many times over."""
        recipe, folder = self.recipe(work), work.folder(self)
        pictured = len(self.objects.pictured(work)) if self.objects else 0
        share = recipe.args.translation_ratio or 1 / (1 + pictured / recipe.amount.pairs)  # of batches that translate
        left = 1 - logs.share_trained(folder / logs.TRAIN_LOG, recipe.options)
        epochs = recipe.args.max_epoch or np.inf
        operations = 6 * recipe.weights * recipe.amount.tokens * epochs * left / share
        if operations < _SHORT_RUN:
            return operations / cpu_flops()
        logger.info("timing a few updates")
        starting, update, epoch = _trial(self.read.corpus(work).root, recipe, folder)
        limits = (recipe.args.max_epoch * epoch / share, recipe.args.max_update * update)
        return starting + left * min(filter(None, limits), default=0)

    def make(self, folder: Path, work: Work) -> Any:
        corpus, recipe = (self.objects or self.read).corpus(work), self.recipe(work)
        logger.info(f"$ fairseq-train {shlex.join(launch.train_arguments(Path('corpus/bin'), recipe.options))}")
        options, log = recipe.options | Options.parse("--log-interval 5"), folder / logs.TRAIN_LOG
        with tqdm(desc="train", total=1, initial=logs.share_trained(log, options), bar_format=_BAR) as progress:
            for line in _train(corpus.root, options, recipe.amount, log):
                if update := logs.update_in(line):
                    progress.set_postfix(loss=update["loss"], refresh=False)
                    progress.update(logs.share_at(update, options) - progress.n)
            progress.update(1 - progress.n)
        return {"precision": logs.precision(log)}


def _train(corpus: Path, options: Options, amount: sizing.Amount, log: Path) -> Generator[str, None, None]:
    """The trainer's lines. When the GPU's memory runs out, it goes on from its last checkpoint with smaller batches."""
    options |= Options.parse(["--save-dir", str(log.parent), "--log-format", "json"])
    while True:
        try:
            yield from launch.follow(launch.train_arguments(corpus / "bin", options), log)
            return
        except ChildProcessError as error:
            if OUT_OF_MEMORY not in str(error):
                raise
            if (smaller := sizing.smaller_batches(options, amount)) is None:
                raise ChildProcessError(
                    f"{OUT_OF_MEMORY}, however small; choose a smaller model, or give --device cpu (see {log})"
                ) from None
            options = smaller
            batches = options.only("--max-tokens", "--batch-size", "--update-freq")
            logger.warning(f"{OUT_OF_MEMORY}, so training goes on with {batches}")


def _trial(corpus: Path, recipe: Recipe, folder: Path) -> tuple[float, float, float]:
    """The seconds that the trainer takes to start, for an update and for an epoch, in translation alone."""
    (folder := folder / "trial").mkdir(parents=True, exist_ok=True)
    options = recipe.options | Options.parse("--translation-ratio 1 --log-interval 1 --no-save")
    start, epoch_tokens, marks = time.perf_counter(), int(recipe.lengths[1].sum()), list[tuple[float, float]]()
    with closing(_train(corpus, options, recipe.amount, folder / logs.TRAIN_LOG)) as lines:
        for line in lines:
            epoch_tokens = logs.epoch_tokens_in(line) or epoch_tokens
            if update := logs.update_in(line):
                marks.append((time.perf_counter() - start, float(update["wpb"])))
                if len(marks) >= _TRIAL_UPDATES and marks[-1][0] - marks[0][0] >= _TRIAL_SECONDS:
                    break
    if len(marks) < 2:
        return time.perf_counter() - start, 0, 0
    times, tokens = np.array(marks[len(marks) // 4 :]).T  # the first updates are slower
    seconds = float(times[-1] - times[0])
    return marks[0][0], seconds / len(times[1:]), seconds * epoch_tokens / float(tokens[1:].sum())
