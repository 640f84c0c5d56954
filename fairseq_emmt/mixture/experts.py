"""A gate's frozen experts: reading their checkpoints, and working out once what it needs of them."""

import logging
import os
import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from multiprocessing.reduction import DupFd
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from fairseq.data import BaseWrapperDataset, LanguagePairDataset
from torch import Tensor

from fairseq_emmt.core.checkpoint import Checkpoint
from fairseq_emmt.core.model import Dictionaries
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import hash_file

logger = logging.getLogger(__name__)

Consult = Callable[[dict[str, Any]], tuple[Tensor, Tensor]]

_KINDS = ("emmt_transformer", "emmt_lstm", "emmt_pretrained", "multi_source_lstm", "transformer", "lstm")


class Expert(NamedTuple):
    args: Namespace
    model: Any
    sha256: str


def load_experts(option: str | None, langs: tuple[str, str], dictionaries: Dictionaries) -> list[Expert]:
    paths = [Path(path) for path in (option or "").split(os.pathsep) if path]
    if len(paths) < 2:
        raise InputError("a mixture needs two or more checkpoints, as --experts a.pt:b.pt")
    for path in paths:
        if not path.is_file():
            raise InputError(f"--experts: {path} is not a file")
    return [_load(Checkpoint(path), langs, dictionaries) for path in paths]


def _load(expert: Checkpoint, langs: tuple[str, str], dictionaries: Dictionaries) -> Expert:
    path = expert.path
    if expert.kind not in _KINDS:
        raise InputError(f"--experts: {path} is a {expert.args.arch}, and an expert must be an LSTM or a Transformer")
    if expert.task.get("paraphraser"):
        raise InputError(f"--experts: {path} is a paraphraser, which does not translate")
    # A joined dictionary is the same in both directions.
    if (saved := expert.languages(langs)) != langs:
        raise InputError(f"--experts: {path} translates {' to '.join(saved)}, not {' to '.join(langs)}")
    expert.check_dictionaries(langs, dictionaries, "the experts of a mixture must share theirs")
    return Expert(expert.args, expert.translator(dictionaries), hash_file(path))


class ExpertOutputs(BaseWrapperDataset):
    """Batches whose `net_input` is the experts' `states` (batch, time, width) and `scores` (batch, time, experts).

    A score is the log-probability of the right token. `consult` gives both for a batch of `pairs`. The states are
    kept as float16 in a file in `folder` that has no name, so that nothing is left however the run ends.
    `chosen` (pairs,) marks those that are used. With `keep_source`, a batch can also be decoded.
    """

    supports_prefetch = False

    def __init__(
        self, pairs: LanguagePairDataset, chosen: np.ndarray, consult: Consult, folder: Path, keep_source: bool
    ) -> None:
        super().__init__(pairs)
        self.chosen, self.consult, self.folder, self.keep_source = chosen, consult, folder, keep_source
        self.starts = np.full(len(pairs), -1)  # each sentence's first row in the three arrays below
        self.states: np.ndarray = np.empty(0)
        self.scores = self.tokens = self.states
        self._file: IO[bytes] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A loader that is spawned gets the open file, in place of a copy of its content, and no experts."""
        return vars(self) | {"states": None, "consult": None, "_file": self._file and DupFd(self._file.fileno())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if state["_file"] is not None:
            self._file = os.fdopen(state["_file"].detach(), "rb")
            self.states = np.memmap(self._file, np.float16, "r").reshape(len(self.tokens), -1)

    def __getitem__(self, index: int) -> int:
        return index

    def ordered_indices(self) -> np.ndarray:
        indices = self.dataset.ordered_indices()
        return indices[self.chosen[indices]]

    def filter_indices_by_size(self, indices: np.ndarray, max_sizes: Any) -> Any:
        return self.dataset.filter_indices_by_size(indices, max_sizes)

    def batch_by_size(self, indices: np.ndarray, **limits: Any) -> list[np.ndarray]:
        # By now the model is on its device and has its weights, and no loader process has started.
        batches = self.dataset.batch_by_size(indices, **limits)
        if (self.starts[indices] < 0).any():
            try:
                self._fill(batches)
            except OSError as error:
                raise InputError(f"cannot keep the experts' states in {self.folder}: {error.strerror}") from None
        return batches

    def _pairs(self, indices: Sequence[int]) -> dict[str, Any]:
        return self.dataset.collater([self.dataset[index] for index in indices])

    def _fill(self, batches: list[np.ndarray]) -> None:
        logger.info(f"running the experts once over {sum(map(len, batches)):,} sentences")
        scores, tokens, rows = [], [], 0
        self.starts[:] = -1
        self.folder.mkdir(parents=True, exist_ok=True)
        self._file = file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
        for indices in batches:
            batch = self._pairs(indices.tolist())
            real = batch["target"] != self.dataset.tgt_dict.pad()
            found_states, found_scores = self.consult(batch)
            file.write(found_states.half().cpu()[real].numpy().data)
            scores.append(found_scores.cpu()[real].numpy())
            tokens.append(batch["target"][real].numpy())
            lengths = real.sum(1).numpy()
            self.starts[batch["id"].numpy()] = rows + lengths.cumsum() - lengths
            rows += lengths.sum()
        file.flush()
        self.states = np.memmap(file, np.float16, "r").reshape(rows, -1)
        self.scores, self.tokens = np.concatenate(scores), np.concatenate(tokens)

    def collater(self, samples: list[int]) -> dict[str, Any]:
        if not samples:
            return {}
        batch: Any = self._pairs(samples) if self.keep_source else {"id": torch.tensor(samples), "net_input": {}}
        ids = batch["id"].numpy()
        lengths = self.dataset.tgt_sizes[ids, None]  # (batch, 1)
        steps = np.arange(lengths.max())
        # Padding repeats a sentence's last row. The gate reads from left to right, so it changes nothing.
        rows = self.starts[ids, None] + np.minimum(steps, lengths - 1)
        target = np.where(steps < lengths, self.tokens[rows], self.dataset.tgt_dict.pad())
        batch["net_input"] |= {
            "states": torch.from_numpy(self.states[rows]),
            "scores": torch.from_numpy(self.scores[rows]),
        }
        return batch | {"target": torch.from_numpy(target), "ntokens": int(lengths.sum()), "nsentences": len(ids)}
