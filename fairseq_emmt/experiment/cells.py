"""The cells of an experiment, one for each system and seed, and the commands that they stand for."""

import os
import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fairseq_emmt.experiment.settings import PLACEHOLDER, DecodingJob, Experiment, Settings
from fairseq_emmt.formats.runs import Run
from fairseq_emmt.training.launch import PLUGIN, train_arguments
from fairseq_emmt.training.options import Options

# Wide batches keep a GPU busy; on a CPU they only add padding.
DECODING_BATCH = {"cpu": "--batch-size 64", "cuda": "--max-tokens 16000"}


@dataclass(frozen=True, eq=False)
class Cell:
    """`needs` has the cells behind each of the system's references. Commands run in the folder `cwd`."""

    system: Settings
    run: Run
    needs: dict[str, list["Cell"]]
    cwd: Path
    other_features: bool = False

    def __str__(self) -> str:
        return str(self.run)

    @cached_property
    def needed(self) -> list["Cell"]:
        return list(dict.fromkeys(cell for cells in self.needs.values() for cell in cells))

    @property
    def trains(self) -> bool:
        return self.system.trains

    @property
    def ranks(self) -> int:
        return int(self.system.train.number("--distributed-world-size", 1))

    @property
    def averaged(self) -> int:
        """How many epochs the tested checkpoint is the mean of; 0 for none."""
        return int(self.system.checkpoint.partition(":")[2] or 0)

    @property
    def checkpoint(self) -> Path:
        """The one that is tested."""
        return self.run.folder / "checkpoints" / f"checkpoint_{self.system.checkpoint.partition(':')[0]}.pt"

    def needs_training(self) -> bool:
        return self.trains and self.run.training() is None

    def missing_outputs(self) -> list[DecodingJob]:
        return [output for output in self.system.outputs if self.run.scores(output.name) is None]

    def is_done(self) -> bool:
        return not (self.needs_training() or self.missing_outputs())

    def train_arguments(self, device: str = "cpu") -> list[str]:
        given = self.system.train
        kept = f"--keep-last-epochs {self.averaged}" if self.averaged else "--no-epoch-checkpoints"
        if not self.averaged and "--keep-last-epochs" in given:
            kept = ""
        if given.number("--keep-last-epochs") in range(1, self.averaged):
            given = given.without("--keep-last-epochs")
        ours = ["--seed", str(self.run.seed), "--save-dir", str(self.checkpoint.parent), "--log-format", "json"]
        return train_arguments(self._data, self._filled(Options.parse(kept) | given) | Options.parse(ours), device)

    def decode_arguments(self, output: DecodingJob, device: str) -> list[str]:
        """All but `--gen-subset`, so that outputs with equal arguments can share a loaded model."""
        sized = "--batch-size" in output.options or "--max-tokens" in output.options
        batch = "" if sized else DECODING_BATCH["cpu" if "--cpu" in output.options else device]
        defaults = PLUGIN | Options.parse(f"--seed {self.run.seed} --num-workers 0 {batch}")
        paths = [cell.checkpoint for cell in ([self] if self.trains else self.needed)]
        subwords = self.system.corpus.language(output.lang)["subwords"]
        ours = ["--path", os.pathsep.join(map(str, paths)), "--post-process", subwords]
        return [str(self._data), *self._filled(defaults | output.options).words, *ours]

    def commands(self, device: str, again: bool = False) -> list[str]:
        """What is left to do, as shell lines that give the same results. `again` repeats every decoding."""
        if self.system.external:  # no other command brings an output to the corpus's form
            return [f"# `emmt run` itself scores {', '.join(output.name for output in self.system.outputs)}"]
        lines, corpus = [], self.system.corpus.root
        if self.needs_training():
            lines.append(shlex.join(["fairseq-train", *self.train_arguments(device)]))
            if self.averaged:
                average = [self.checkpoint.parent, "--last", self.averaged, "-o", self.checkpoint]
                lines.append(shlex.join(["emmt", "average", *map(str, average)]))
        for output in self.system.outputs if again else self.missing_outputs():
            log = str(self.run.folder / f"generate-{output.name}.log")
            generate = ["fairseq-generate", *self.decode_arguments(output, device), "--gen-subset", output.split]
            score = ["emmt", "score", log, "--ref", str(corpus / "text" / f"{output.split}.{output.lang}")]
            lines += [f"{shlex.join(generate)} > {shlex.quote(log)}", shlex.join(score + ["--subset"] * output.extra)]
        return lines and [shlex.join(["mkdir", "-p", str(self.run.folder)]), *lines]

    def fill(self, text: str) -> str:
        return PLACEHOLDER.sub(self._fill, text)

    @property
    def _data(self) -> Path:
        return self.system.corpus.root / "bin"

    def _filled(self, options: Options) -> Options:
        return options.map(self.fill)

    def _fill(self, match: re.Match[str]) -> str:
        if match[1] == "checkpoint":
            return os.pathsep.join(str(cell.checkpoint) for cell in self.needs[match[2]])
        return str({"corpus": self.system.corpus.root, "seed": self.run.seed, "run": self.run.folder}[match[1]])


def cells_of(experiment: Experiment) -> list[Cell]:
    """Each cell after those that it needs. First seeds come first, so that a table fills row by row."""
    cells: dict[tuple[str, int], Cell] = {}

    def cell(name: str, seed: int) -> Cell:
        if (name, seed) not in cells:
            system = experiment.systems[name]
            needs = {ref: [cell(*other) for other in experiment.resolve(ref, seed)] for ref in system.references}
            run = Run(experiment.output / name / f"seed{seed}", name, seed)
            cells[name, seed] = Cell(system, run, needs, experiment.folder, experiment.other_features)
        return cells[name, seed]

    planned = [(turn, row.name, seed) for row in experiment.plan.systems for turn, seed in enumerate(row.seeds)]
    for _, name, seed in sorted(planned, key=lambda item: item[0]):
        cell(name, seed)
    return list(cells.values())
