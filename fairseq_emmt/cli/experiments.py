"""The commands that run experiments."""

import json
import sys
from argparse import ArgumentTypeError, Namespace
from typing import Any

from fairseq_emmt.cli.parsing import add_command, add_device_option, comma_list, given, refuse_options
from fairseq_emmt.errors import InputError


def add_commands(commands: Any) -> None:
    _add_run(commands)
    _add_publish(commands)
    _add_list(commands)


def _add_run(commands: Any) -> None:
    parser = add_command(
        commands,
        "run",
        _run,
        "train, decode and score every system and seed of an experiment file",
        "run examples/emmt_quick.toml --corpus work/corpus --jobs 4",
        "run experiment.toml --slurm partition=gpu gpus_per_node=1 timeout_min=240",
    )
    add = parser.add_argument
    add("experiment", metavar="EXPERIMENT.toml")
    add("-o", "--output", metavar="DIR", help="default: runs/EXPERIMENT")
    add("--corpus", metavar="DIR", help="in place of the file's")
    add("--seeds", type=seed_list, metavar="N,...", help="in place of the file's")
    add("--train", metavar="OPTIONS", help="fairseq-train options over every system's, as --train='--max-epoch 1'")
    add("--only", type=comma_list, metavar="SYSTEM,...", help="run just these now, and what they need; * matches")
    add("-j", "--jobs", type=int, metavar="N", help="runs at a time (default: one, or one a GPU; under Slurm, all)")
    add_device_option(parser)
    add("--slurm", nargs="*", metavar="KEY=VALUE", help="submit each run as a job, with these settings of submitit")
    add("--reuse", action="append", metavar="DIR", help="take over equal runs from this folder, published or not")
    add("--allow-other-features", action="store_true", help="keep runs whose features were extracted elsewhere")
    add("--dry-run", action="store_true", help="check the file and print the commands that are left to run")
    add("--overwrite", action="store_true", help="discard the results whose settings or inputs have changed")


def seed_list(text: str) -> list[int]:
    if not all(map(str.isdecimal, seeds := comma_list(text))):
        raise ArgumentTypeError(f"give whole numbers with commas between them, as 1,2,3, and not {text!r}")
    return list(map(int, seeds))


def _run(args: Namespace) -> None:
    from fairseq_emmt.experiment.file import read_experiment
    from fairseq_emmt.experiment.runner import dry_run, run_experiment
    from fairseq_emmt.report.render import render

    settings = given(args, "corpus", "output", "seeds", "train", "reuse", "allow_other_features")
    experiment = read_experiment(args.experiment, **settings)
    if args.dry_run:
        refuse_options(args, "--dry-run", "overwrite", "reuse")
        print(dry_run(experiment, **given(args, "only")))
        return
    slurm = None if args.slurm is None else dict(map(_slurm_setting, args.slurm))
    outcome = run_experiment(experiment, slurm=slurm, **given(args, "jobs", "only", "overwrite"))
    if any(run.scores(decoding.name) for run in outcome.runs for decoding in experiment.plan.decodings):
        print(render(outcome.runs))
    for name, cause in outcome.failed.items():
        print(f"emmt: {name} did not finish: {cause}", file=sys.stderr)
    if outcome.failed:
        sys.exit(1)


def _slurm_setting(text: str) -> tuple[str, Any]:
    key, separator, value = text.partition("=")
    if not separator:
        raise InputError(f"--slurm takes KEY=VALUE, as partition=gpu, and not {text!r}")
    return key.replace("-", "_"), int(value) if value.isdecimal() else value


def _add_publish(commands: Any) -> None:
    summary = "write an experiment's small form: scores and outputs, without checkpoints"
    parser = add_command(commands, "publish", _publish, summary, "publish runs/emmt -o results/emmt")
    parser.add_argument("runs", metavar="RUNS", help="the folder that `emmt run` wrote")
    parser.add_argument("-o", "--output", required=True, metavar="DIR")
    parser.add_argument("--overwrite", action="store_true", help="replace published results that differ")


def _publish(args: Namespace) -> None:
    from fairseq_emmt.experiment.publish import publish

    result = publish(args.runs, args.output, **given(args, "overwrite"))
    print(f"{args.output}: {result.runs} of {result.planned} runs, {result.size / 1000:,.0f} kB")


def _add_list(commands: Any) -> None:
    summary = "name the tasks, architectures, fusion methods and recipes"
    parser = add_command(commands, "list", _list, summary, "list", "list --recipe quick")
    parser.add_argument("--recipe", metavar="NAME", help="print its options for fairseq-train, quoted for a shell")
    parser.add_argument("--decode", action="store_true", help="with --recipe: those for fairseq-generate")
    parser.add_argument("--json", action="store_true")


def _list(args: Namespace) -> None:
    from fairseq_emmt.experiment.recipes import catalog, recipe, recipes
    from fairseq_emmt.training.launch import ONE_CARD

    if args.recipe is not None:
        options = recipe(args.recipe).decode if args.decode else ONE_CARD | recipe(args.recipe).train
        print(json.dumps(options.words) if args.json else options)
    elif args.decode:
        raise InputError("--decode needs --recipe")
    elif args.json:
        print(json.dumps(catalog(), indent=2))
    else:
        for kind, names in catalog().items():
            if kind != "recipes":
                print(f"{kind}: {', '.join(names) or 'none'}")
        print("recipes:", *(f"  {name:<18} {found.summary}" for name, found in recipes().items()), sep="\n")
