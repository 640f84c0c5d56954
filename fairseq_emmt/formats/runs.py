"""An experiment's folder of runs. The small published form has the same layout, and the same reader.

    experiment.json                 the `Plan`
    SYSTEM/seedN/run.json           the arguments, the hashes of the data, and library versions
                 trained.json       the `Training`; written when training ends
                 hyp/NAME.txt       a decoding's output in corpus order; NAME.txt.gz once published
                 scores/NAME.json   its `RunScores`: BLEU, chrF, TER; written last, so it marks the decoding as done
                 scores/NAME.ANALYSIS.json      whatever was measured later, such as METEOR
                 checkpoints/, *.log            never published, and never needed by this reader

Everything in the JSON files is published, so none may hold reference text or a path.
"""

import base64
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_emmt import __version__
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import MANIFEST, Corpus, check_name
from fairseq_emmt.formats.files import hash_value, write_lines
from fairseq_emmt.formats.meta import FORMAT_VERSIONS, read_meta
from fairseq_emmt.formats.plans import Plan, is_ours
from fairseq_emmt.formats.text import read_lines, squeeze

RUN, TRAINED = "run.json", "trained.json"
FEATURES = "features/"  # in run.json, how the key of a feature set's hash begins
MAX_STATISTICS_BYTES = 1 << 28

_REMEDY = "emmt run EXPERIMENT.toml"


@dataclass(frozen=True)
class Training:
    """What training cost and how it went.

    `seconds` is wall time on `device`, which `jobs` runs may have shared. `checkpoint` names the tested file
    and `checkpoint_sha256` its content. `curves` has the keys `train` and `valid`, each with columns of equal
    length: `epoch`, `num_updates`, `loss` and, where logged, `bleu`, `translation_loss` and others. A gap is None.
    """

    seconds: float
    device: str
    jobs: int
    epochs: int
    updates: int
    checkpoint: str
    checkpoint_sha256: str
    curves: dict[str, dict[str, list[float | None]]]
    precision: str | None = None  # of our own step; a stock task does not say


@dataclass(frozen=True)
class RunScores:
    """The scores of one decoding.

    `values` are figures and signatures: for BLEU, chrF and TER, the fields of `emmt score --json`. `statistics` maps a
    metric to a (sentences, columns) array whose column sums give the score; `bleu` is in sacrebleu's order of
    output length, reference length, four matches and four totals, and any other is a numerator and a denominator.
    `lines` are the corpus lines, from 0, of a decoding that covers only some. Two runs compare only if `lang`,
    `lines` and `reference_sha256` agree.
    """

    split: str
    lang: str
    hypotheses_sha256: str
    reference_sha256: str
    values: dict[str, Any]
    statistics: Mapping[str, np.ndarray] = field(default_factory=dict)
    lines: list[int] | None = None

    def references(self, corpus: Corpus) -> list[str]:
        """The sentences that were scored against, one for each hypothesis."""
        sentences = corpus.sentences(self.split, self.lang)
        if hash_value(sentences) != self.reference_sha256:
            raise InputError(f"{corpus.root} has another {self.split}.{self.lang} than the runs were scored against")
        return sentences if self.lines is None else [sentences[line] for line in self.lines]


@dataclass(frozen=True)
class Run:
    """One seed of one system. The folder need not exist: what is not there yet reads as None."""

    folder: Path
    system: str
    seed: int

    def __str__(self) -> str:
        return f"{self.system}/seed{self.seed}"

    def record(self) -> dict[str, Any] | None:
        """`run.json`. Its `train` and `decode` map options to their values, and `made_with` has the versions."""
        path = self.folder / RUN
        return _read(path, "run", ["train", "decode", "data"], self.folder) if path.exists() else None

    def training(self) -> Training | None:
        """None until training has ended, and always for an ensemble."""
        path, keys = self.folder / TRAINED, Training.__dataclass_fields__
        if not path.exists():
            return None
        meta = _read(path, "run", keys.keys() - {"precision"}, path)
        return Training(**{key: meta[key] for key in keys if key in meta})

    def write_training(self, training: Training) -> None:
        write_record(self.folder / TRAINED, "run", asdict(training))

    def hypotheses(self, decoding: str) -> list[str] | None:
        """The output that was scored. The published form leaves out validation's."""
        scores, plain = self.scores(decoding), self.folder / "hyp" / f"{decoding}.txt"
        path = next((path for path in (plain, plain.with_suffix(".txt.gz")) if path.exists()), None)
        if scores is None or path is None:
            return None
        lines = [squeeze(line) for line in read_lines(path)]
        if hash_value(lines) != scores.hypotheses_sha256:
            raise InputError(f"{path} has changed since it was scored")
        return lines

    def write_hypotheses(self, decoding: str, lines: list[str]) -> None:
        (self.folder / "hyp").mkdir(parents=True, exist_ok=True)
        write_lines(self.folder / "hyp" / f"{decoding}.txt", lines)

    def scores(self, decoding: str, analysis: str | None = None) -> RunScores | None:
        """BLEU, chrF and TER, or the named analysis. An analysis of an earlier output counts as missing."""
        path, keys = self._scores_path(decoding, analysis), RunScores.__dataclass_fields__
        if not path.exists():
            return None
        meta = _read(path, "scores", keys, path)
        try:
            meta["statistics"] = {metric: _unpack(packed) for metric, packed in meta["statistics"].items()}
        except (ValueError, TypeError, KeyError, AttributeError, zlib.error):
            raise InputError(f"{path}: its sentence statistics are damaged; remove the file and score again") from None
        scores = RunScores(**{key: meta[key] for key in keys})
        main = scores if analysis is None else self.scores(decoding)
        return scores if main is not None and main.hypotheses_sha256 == scores.hypotheses_sha256 else None

    def write_scores(self, decoding: str, scores: RunScores, analysis: str | None = None) -> None:
        """For an analysis, pass `dataclasses.replace(run.scores(decoding), values=..., statistics=...)`."""
        packed = {metric: _pack(array) for metric, array in scores.statistics.items()}
        (self.folder / "scores").mkdir(parents=True, exist_ok=True)
        write_record(self._scores_path(decoding, analysis), "scores", {**vars(scores), "statistics": packed})

    def analyses(self, decoding: str) -> list[str]:
        names = (re.fullmatch(rf"{decoding}\.([\w-]+)\.json", path.name) for path in self.folder.glob("scores/*"))
        return sorted(name[1] for name in names if name and is_ours(self.folder / "scores" / name[0], "scores"))

    def files_of(self, decoding: str) -> list[Path]:
        """Those that emmt wrote for a decoding. The one that marks it as done is last."""
        scores = [self._scores_path(decoding, analysis) for analysis in (*self.analyses(decoding), None)]
        outputs = [self.folder / "hyp" / f"{decoding}.{ending}" for ending in ("txt", "txt.gz")]
        return [*filter(Path.is_file, outputs), *(path for path in scores if is_ours(path, "scores"))]

    def _scores_path(self, decoding: str, analysis: str | None) -> Path:
        name = decoding if analysis is None else f"{decoding}.{check_name(analysis, 'the analysis')}"
        return self.folder / "scores" / f"{name}.json"


@dataclass(frozen=True)
class Runs:
    """The folder that `emmt run` or `emmt publish` wrote."""

    root: Path
    plan: Plan

    @classmethod
    def open(cls, root: Path | str) -> "Runs":
        return cls(Path(root), Plan.read(Path(root)))

    def run(self, system: str, seed: int) -> Run:
        return Run(self.root / system / f"seed{seed}", system, seed)

    def of(self, system: str) -> list[Run]:
        """A system's planned runs, finished or not."""
        return [self.run(system, seed) for seed in self.plan.system(system).seeds]

    def __iter__(self) -> Iterator[Run]:
        return (run for system in self.plan.systems for run in self.of(system.name))

    def corpus(self, folder: Path | str | None = None) -> Corpus | None:
        """The corpus in `folder`, or else where the runs last found it; None if they were moved or published."""
        if folder is not None:
            return Corpus.open(folder)
        known = self.plan.corpus is not None and (self.root / self.plan.corpus / MANIFEST).is_file()
        return Corpus.open((self.root / str(self.plan.corpus)).resolve()) if known else None


def _read(path: Path, kind: str, keys: Iterable[str], lost: Path) -> dict[str, Any]:
    """`lost` is what has to go if the file is damaged, since `--overwrite` discards only what is on record."""
    try:
        return read_meta(path, kind, _REMEDY, keys)
    except InputError as error:
        if _REMEDY not in str(error):
            raise
        raise InputError(f"{path} is damaged or not emmt's; move {lost} away, and repeat `emmt run`") from None


def write_record(path: Path, kind: str, content: dict[str, Any], libraries: Iterable[str] = ()) -> None:
    """As `write_meta`, but with one key a line and not one number a line, and None for an absent library."""
    made_with = {"fairseq-emmt": __version__} | {name: _version(name) for name in libraries}
    meta = {"format": kind, "version": FORMAT_VERSIONS[kind], "made_with": made_with, **content}
    rows = [f"  {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in meta.items()]
    write_lines(path, ["{", ",\n".join(rows), "}"])


def _version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def _pack(array: np.ndarray) -> dict[str, Any]:
    """Column after column, in the smallest type that holds the values, deflated, in base64."""
    array = np.asarray(array)
    if array.size and ((array >= 0) & (array < 2.0**32) & (array == np.floor(array))).all():
        array = array.astype(np.min_scalar_type(int(array.max())))
    array = array.astype(array.dtype.newbyteorder("<"))
    data = base64.b64encode(zlib.compress(array.tobytes("F"), 9)).decode()
    return {"shape": list(array.shape), "type": array.dtype.str, "data": data}


def _unpack(packed: dict[str, Any]) -> np.ndarray:
    data = zlib.decompressobj().decompress(base64.b64decode(packed["data"]), MAX_STATISTICS_BYTES)
    array = np.frombuffer(data, packed["type"]).reshape(packed["shape"], order="F")
    return np.ascontiguousarray(array, np.float64 if array.dtype.kind == "f" else np.int64)
