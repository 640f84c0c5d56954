"""`make gpu-check`: the GPU tests, a short experiment, the benchmarks and what users run, with one report.

Without a network it takes tiny random models for the public ones. A step whose library is missing is skipped. One that
fails or overruns is reported, and the next one starts.
"""

import argparse
import contextlib
import json
import math
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from fairseq_emmt.bench.synthetic import generate_corpus
from fairseq_emmt.cli.parsing import add_device_option
from fairseq_emmt.core.device import NO_GPU, best_device, keep_to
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
    "public": ("--warm-up 10 --updates 40", "--warm-up 5 --updates 5"),
}
PUBLIC = {"t5": "google-t5/t5-small", "siglip": "google/siglip2-base-patch16-224"}
SKIPPED = "skipped"

Result = tuple[str | None, str]
"""What went wrong, if anything, and the text for the report."""


def run(command: str, deadline: float, source: Path | None = None) -> Result:
    """Run a module of this Python, with `source` as its input. Of a success, only the standard output is kept."""
    print(f"$ python -m {command}", flush=True)
    words, pipe = [sys.executable, "-u", "-m", *shlex.split(command)], subprocess.PIPE
    streams = {"stdin": pipe, "stdout": pipe, "stderr": pipe, "errors": "replace"}
    with subprocess.Popen(words, cwd=ROOT, start_new_session=True, **streams) as child:
        try:
            given = source.read_text("utf-8") if source else ""
            out, err = child.communicate(given, timeout=max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            return "out of time", "".join(reversed(child.communicate()))
        finally:
            with contextlib.suppress(ProcessLookupError):  # its own trainers would keep the GPU
                os.killpg(child.pid, signal.SIGKILL)
    if child.returncode and (missing := re.search(r"No module named '?(?!fairseq_emmt)(\w+)", err)):
        return f"{SKIPPED}, since {missing[1]} is not installed", ""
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


def public_model(kind: str, scenes: Path, rehearsal: bool) -> str:
    """The real one's name if the hub or its cache has it, and otherwise a folder with a tiny random one."""
    from huggingface_hub import model_info, try_to_load_from_cache

    name = PUBLIC[kind]
    with contextlib.suppress(Exception):  # the hub's errors share no base class
        if not rehearsal and (try_to_load_from_cache(name, "model.safetensors") or model_info(name, timeout=5)):
            return name
    sys.path.append(str(ROOT / "tests"))
    from public_models import save_image_text_model, save_model

    folder = scenes / f"tiny-{kind}"
    return str(
        save_model(kind, scenes, scenes, folder) if kind == "t5" else save_image_text_model(kind, scenes, folder)
    )


def translation(options: str, scenes: Path, device: str, deadline: float) -> Result:
    """The device must translate as the CPU does, but for a few near ties."""
    commands = [f"fairseq_emmt translate {options} --device {name}" for name in (device, "cpu")]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda command: run(command, deadline, scenes / "valid.en"), commands))
    if failed := [result for result in results if result[0]]:
        return failed[0]
    found, wanted = (text.splitlines() for _, text in results)
    same = sum(line == other != "" for line, other in zip(found, wanted, strict=False))
    text = f"{options}: {same} of {len(wanted)} lines are as on the CPU, such as\n{found[0]}"
    return None if 4 * same >= 3 * len(wanted) else "it translates otherwise than the CPU", text


def training(model: str, scenes: Path, deadline: float) -> Result:
    options = "--max-epoch 4 --batch-size 16" + " --lr 0.02" * Path(model).is_dir()  # a random model has far to go
    data = [scenes / "train", "--valid", scenes / "valid", "--pretrained", model, "-o", scenes / "model"]
    fault, text = run(
        f"fairseq_emmt train {shlex.join(map(str, data))} -s en -t de --options '{options}' --json", deadline
    )
    return fault or ("training did not help" if json.loads(text)["kept"] == "before" else None), text


def user_steps(scenes: Path, rehearsal: bool, until: Callable[[float], float]) -> Iterator[tuple[str, Result]]:
    from fairseq_emmt.demo.scenes import write_scenes

    write_scenes(scenes, {"train": (400, 0), "valid": (8, 8)})
    model, device, here = (
        public_model("t5", scenes, rehearsal),
        "cpu" if rehearsal else "cuda",
        shlex.quote(str(scenes)),
    )
    untouched = f"{shlex.quote(model)} -s en -t de"
    yield "A public model", translation(untouched, scenes, device, until(0.62))
    yield "`emmt train`", (trained := training(model, scenes, until(0.76)))
    if trained[0] and not (scenes / "model").exists():
        yield "CTranslate2", (f"{SKIPPED}, since there is no export", "")
    else:
        from fairseq_emmt.translate.ct2_device import ct2_fault

        fault = not rehearsal and ct2_fault()
        skipped = fault and fault != NO_GPU and (f"{SKIPPED}, since {fault}", "")
        yield "CTranslate2", skipped or translation(f"{here}/model", scenes, device, until(0.8))
    pictures = f"--images {here}/valid.images --image-dir {here}/images"
    rerank = f"--rerank --rerank-model {shlex.quote(public_model('siglip', scenes, rehearsal))} {pictures}"
    yield "Reranking", translation(f"{untouched} {rerank}", scenes, device, until(0.88))
    data = f"--train {here}/train --valid {here}/valid --pretrained {untouched}"
    fault, text = run(f"fairseq_emmt prepare {here}/corpus {data}", until(0.98))
    bench = f"fairseq_emmt bench train {here}/corpus {SIZES['public'][rehearsal]}"
    yield "The benchmark of a public model", (fault, text) if fault else run(bench, until(0.98))


def steps(corpus: Path, folder: Path, rehearsal: bool, until: Callable[[float], float]) -> Iterator[tuple[str, Result]]:
    """Each may run `until` a share of the whole time has passed."""
    sizes = {name: both[rehearsal] for name, both in SIZES.items()}
    with ThreadPoolExecutor() as pool:  # neither is timed, so they share the card
        tests = pool.submit(run, TESTS, until(0.27))
        trained = experiment(corpus, folder, sizes, until(0.27))
    yield "The GPU tests", tests.result()
    yield "Training and decoding", trained
    bench = f"fairseq_emmt bench train {shlex.quote(str(corpus))} --rows transformer"
    yield "The benchmark", run(f"{bench} {sizes['launched']}", until(0.39))
    yield "With CUDA graphs", run(f"{bench} {sizes['graphs']} --our-options=--cuda-graphs", until(0.56))
    try:
        yield from user_steps(folder / "scenes", rehearsal, until)
    except ModuleNotFoundError as error:
        yield (
            "Public models, `emmt train`, CTranslate2 and reranking",
            (f"{SKIPPED}, since {error.name} is not installed", ""),
        )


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
    for name, (fault, text) in steps(
        corpus.root.resolve(), folder, rehearsal, lambda share: start + 60 * args.minutes * share
    ):
        passed &= fault is None or fault.startswith(SKIPPED)
        report += f"\n## {name}: {fault or 'ok'}, at {time.monotonic() - start:.0f} s\n"
        report += f"\n```\n{tail(text, 80)}\n```\n" if text else ""
        args.output.write_text(report, "utf-8")
    print(f"\n{report}\nThis report is {args.output}.")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", help="with object features (default: work/corpus, or else generated data)")
    parser.add_argument("-o", "--output", type=Path, default="work/gpu-check.md", help="default: %(default)s")
    parser.add_argument("--minutes", type=float, default=9, help="the limit for all steps (default: 9)")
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
