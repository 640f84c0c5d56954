"""`emmt publish`: the small form of an experiment, fit for a repository."""

import gzip
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import atomic_write
from fairseq_emmt.formats.plans import PLAN, VALID, is_ours
from fairseq_emmt.formats.runs import RUN, TRAINED, Run, Runs
from fairseq_emmt.formats.text import read_lines


@dataclass(frozen=True)
class Published:
    runs: int
    planned: int
    size: int


def publish(runs: Path | str, output: Path | str, *, overwrite: bool = False) -> Published:
    """Copy each run's records, scores and test outputs, and no checkpoint, log, reference or path.

    Publishing again adds what is new. Results in `output` that would be lost or altered need `overwrite`.
    It works file by file, so nothing else in the folder is touched, and an interrupted one is simply repeated.
    """
    source, output = Runs.open(runs), Path(output).resolve()
    if output.is_relative_to(source.root.resolve()) or source.root.resolve().is_relative_to(output):
        raise InputError(f"{output} and {runs} must not lie inside one another")
    old = _published_in(output)
    copies = [dict(_copies(run, source.plan.system(run.system).decodings, output / str(run))) for run in source]
    new = {target: original for files in copies for target, original in files.items()}
    if not new:
        raise InputError(f"{runs} has no finished run to publish")
    for path in new.keys() - old:
        if os.path.lexists(path) or path.resolve() != path:
            raise InputError(f"{path} is behind a link, or is not a result that emmt published; move it away")
    same = {path for path in old if path in new and _same(path, new[path])}
    lost = [path for path in old if path not in same and not (path in new and path.name == RUN)]
    if lost and not overwrite:
        raise InputError(
            f"{lost[0]} and {len(lost) - 1} more file(s) differ from {runs} or are not in it; "
            "add --overwrite to replace the published results"
        )
    # An output is known as ours by its scores, and those by the plan, so each goes before them and comes after.
    for path in lost:
        path.unlink()
        with suppress(OSError):
            for folder in path.relative_to(output).parents[:-1]:
                (output / folder).rmdir()
    output.mkdir(parents=True, exist_ok=True)
    replace(source.plan, corpus=None).write(output)
    for path in (path for path in new if path not in same):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(gzip.compress(_content(new[path]), mtime=0) if path.suffix == ".gz" else _content(new[path]))
    return Published(sum(map(bool, copies)), len(copies), sum(path.stat().st_size for path in (*new, output / PLAN)))


def _published_in(folder: Path) -> list[Path]:
    """The files that emmt wrote for the runs in the folder's own plan."""
    if not any(path.name != f".emmt-{PLAN}.tmp" for path in folder.glob("*")):
        return []
    runs = Runs.open(folder) if is_ours(folder / PLAN, "experiment") else None
    if runs is None or runs.plan.corpus is not None:
        raise InputError(f"{folder} holds something other than published results; name another folder with -o")
    files = []
    for run in runs:
        for name in runs.plan.system(run.system).decodings:
            if is_ours(run.folder / "scores" / f"{name}.json", "scores"):
                files += [path for path in run.files_of(name) if path.suffix != ".txt"]
        files += [path for name in (TRAINED, RUN) if is_ours(path := run.folder / name, "run")]
    return [path for path in files if path.resolve() == path]


def _copies(run: Run, decodings: list[str], target: Path) -> Iterator[tuple[Path, Path]]:
    """Each file of a run's published form, with its original."""
    scored = [name for name in decodings if run.scores(name)]
    names = [RUN] * bool(scored or run.training()) + [TRAINED] * bool(run.training())
    names += [f"scores/{name}.json" for name in scored]
    names += [f"scores/{name}.{kind}.json" for name in scored for kind in run.analyses(name) if run.scores(name, kind)]
    yield from ((target / name, run.folder / name) for name in names)
    for name in scored:
        if name != VALID and run.hypotheses(name) is not None:
            yield target / "hyp" / f"{name}.txt.gz", run.files_of(name)[0]


def _content(path: Path) -> bytes:
    """Outputs count by their lines, since zlib's builds differ."""
    return path.read_bytes() if path.suffix == ".json" else "".join(f"{line}\n" for line in read_lines(path)).encode()


def _same(published: Path, original: Path) -> bool:
    try:
        return _content(published) == _content(original)
    except InputError:  # a damaged copy
        return False
