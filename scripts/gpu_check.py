"""`make gpu-check`: the GPU tests, a short experiment and the benchmark, in five minutes and with one report.

It needs no parser, no CTranslate2 and no download. A step that fails or overruns is reported, and the next one starts.
"""

import argparse
import contextlib
import json
import math
import os
import platform
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from fairseq_emmt.bench.synthetic import generate_corpus
from fairseq_emmt.cli.parsing import add_device_option
from fairseq_emmt.core.device import best_device, keep_to
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.runs import Runs

ROOT = Path(__file__).parent.parent
TESTS = "pytest -q --tb=short --disable-warnings -p no:cacheprovider tests/fast/test_cuda.py tests/fusion/test_gpu.py"
EXPERIMENT = """
recipe = "quick"
seeds = [1]
test_sets = []
train = {train}
decode = {decode}
systems.launched = {{}}
systems.graphs.train = "--cuda-graphs"
"""
# For a GPU, and for a rehearsal on a CPU. Graphs are timed after two epochs, when every shape has been recorded.
SIZES = {
    "train": ("--max-epoch 3", "--max-update 10 --warmup-updates 4 --max-tokens 500 --max-valid-steps 2"),
    "decode": ("", "--beam 2 --max-len-a 0 --max-len-b 4"),
    "launched": ("--warm-up 50 --updates 100", "--warm-up 5 --updates 5"),
    "graphs": ("--updates 100", "--warm-up 5 --updates 5"),
}

Result = tuple[str | None, str]
"""What went wrong, if anything, and the text for the report."""


def run(command: str, deadline: float) -> Result:
    """Run a module of this Python. Of a success, only the standard output is kept."""
    print(f"$ python -m {command}", flush=True)
    words, pipe = [sys.executable, "-u", "-m", *shlex.split(command)], subprocess.PIPE
    with subprocess.Popen(words, cwd=ROOT, stdout=pipe, stderr=pipe, errors="replace", start_new_session=True) as child:
        try:
            out, err = child.communicate(timeout=max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            return "out of time", "".join(reversed(child.communicate()))
        finally:
            with contextlib.suppress(ProcessLookupError):  # its own trainers would keep the GPU
                os.killpg(child.pid, signal.SIGKILL)
    return (f"failed with status {child.returncode}", err + out) if child.returncode else (None, out)


def experiment(corpus: Path, folder: Path, sizes: dict[str, str], deadline: float) -> Result:
    """EMMT with and without CUDA graphs. Both must learn, to about the same validation loss, and decode."""
    file = folder / "check.toml"
    file.write_text(EXPERIMENT.format(**{name: json.dumps(text) for name, text in sizes.items()}))
    arguments = shlex.join([str(file), "--corpus", str(corpus), "-o", str(folder / "runs")])
    fault, text = run(f"fairseq_emmt run {arguments} --jobs 2", deadline)
    if fault:  # the folder is about to go
        return fault, text + "".join(f"\n{tail(log.read_text(), 12)}\n" for log in folder.glob("runs/*/*/*.log"))
    words = (corpus / f"bin/dict.{Corpus.open(corpus).target_lang}.txt").read_bytes().splitlines()
    ends, guessing = [], math.log2(len(words))
    for one in Runs.open(folder / "runs"):
        training = one.training()
        losses = training.curves["valid"]["loss"]
        ends.append(losses[-1] or math.inf)
        text += f"\n{one}: {training.updates:,} updates in {training.seconds:.0f} s on {training.device}; "
        text += f"validation loss {', '.join(map(str, losses))}"
    if max(ends) > guessing:
        return f"guessing would lose only {guessing:.1f} bits", text
    return "the two losses differ" if max(ends) - min(ends) > 0.5 else None, text


def steps(corpus: Path, folder: Path, rehearsal: bool, start: float, seconds: float) -> Iterator[tuple[str, Result]]:
    """Each has a share of the time, and whatever the earlier ones left."""
    sizes = {name: both[rehearsal] for name, both in SIZES.items()}
    with ThreadPoolExecutor() as pool:  # neither is timed, so they share the card
        tests = pool.submit(run, TESTS, start + 0.45 * seconds)
        trained = experiment(corpus, folder, sizes, start + 0.45 * seconds)
    yield "The GPU tests", tests.result()
    yield "Training and decoding", trained
    bench = f"fairseq_emmt bench train {shlex.quote(str(corpus))} --rows transformer"
    yield "The benchmark", run(f"{bench} {sizes['launched']}", start + 0.65 * seconds)
    yield "With CUDA graphs", run(f"{bench} {sizes['graphs']} --our-options=--cuda-graphs", start + 0.97 * seconds)


def tail(text: str, lines: int) -> str:
    return "\n".join(line[:200] for line in text.strip("\n").splitlines()[-lines:])


def check(args: argparse.Namespace, folder: Path) -> bool:
    start, rehearsal = time.monotonic(), best_device().type == "cpu"
    given = args.corpus or next(ROOT.glob("work/corpus"), None)
    corpus = Corpus.open(given) if given else generate_corpus(folder)
    machine = "A rehearsal on the CPU, at toy size" if rehearsal else torch.cuda.get_device_name()
    report = f"# GPU check\n\n{machine}; torch {torch.__version__}, Python {platform.python_version()}; "
    report += f"{given or 'generated data'}.\n"
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_text(report, "utf-8")
    passed = True
    for name, (fault, text) in steps(corpus.root.resolve(), folder, rehearsal, start, 60 * args.minutes):
        passed &= fault is None
        report += f"\n## {name}: {fault or 'ok'}, at {time.monotonic() - start:.0f} s\n\n```\n{tail(text, 80)}\n```\n"
        args.output.write_text(report, "utf-8")
    print(f"\n{report}\nThis report is {args.output}.")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", help="with object features (default: work/corpus, or else generated data)")
    parser.add_argument("-o", "--output", type=Path, default="work/gpu-check.md", help="default: %(default)s")
    parser.add_argument("--minutes", type=float, default=5, help="the limit for all steps (default: 5)")
    add_device_option(parser, "cuda")
    args = parser.parse_args()
    keep_to(args.device or "cuda")
    try:
        with tempfile.TemporaryDirectory(prefix="emmt-gpu-check-") as folder:
            return 0 if check(args, Path(folder)) else 1
    except (InputError, OSError) as error:
        print(f"gpu-check: error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
