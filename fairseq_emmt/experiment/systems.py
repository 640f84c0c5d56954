"""A `[systems.NAME]` table: its grid, and its options on top of the file's and the recipe's."""

import fnmatch
import itertools
import math
import re
from dataclasses import dataclass, replace
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.external_keys import MODEL_KEYS, SHARED_MODEL_KEYS, read_external
from fairseq_emmt.experiment.recipes import Recipe, recipe
from fairseq_emmt.experiment.sections import Section, suggestion
from fairseq_emmt.experiment.settings import (
    MULTITASK,
    PARAPHRASE,
    PLACEHOLDER,
    PLUGINS,
    RECONSTRUCTION,
    DecodingJob,
    Settings,
    file_for,
    name_part,
)
from fairseq_emmt.formats.corpus import Corpus, check_name
from fairseq_emmt.formats.plans import VALID, System
from fairseq_emmt.training.options import Options

MAX_RUNS = 10_000
SHARED_KEYS = (*"corpus recipe seeds test_sets baseline train decode without checkpoint".split(), *SHARED_MODEL_KEYS)

_OWN_KEYS = ("label", "latex", "grid", "ensemble", "tested", "control_of", "reference", "model", "outputs", *MODEL_KEYS)
_OURS = "`emmt run` sets it"
_RESUMING = "a restarted run would start again; begin from a checkpoint with --finetune-from-model"
_REFUSED = {
    "train": {
        "--seed": "list the seeds under `seeds`",
        **dict.fromkeys(["--save-dir", "--log-format", "--checkpoint-suffix"], _OURS),
        **dict.fromkeys(["--no-save", "--no-last-checkpoints", "--no-save-optimizer-state"], "runs must resume"),
        **dict.fromkeys(["--restore-file", "--reset-optimizer", "--reset-lr-scheduler"], _RESUMING),
        **dict.fromkeys(["--reset-dataloader", "--reset-meters"], _RESUMING),
        **dict.fromkeys(["--help", "-h"], "see `fairseq-train --help`"),
    },
    "decode": {
        "--path": "choose with `checkpoint` or `ensemble`",
        "--gen-subset": "list the splits under `test_sets`",
        **dict.fromkeys(["--results-path", "--quiet", "--post-process", "--remove-bpe", "--bpe", "--tokenizer"], _OURS),
        **dict.fromkeys(
            "--lm-path --prefix-size --replace-unk --score-reference --constraints --num-shards --help -h "
            "--skip-invalid-size-inputs-valid-test".split(),
            "run fairseq-generate itself for that",
        ),
    },
}


def read_options(section: Section, key: str) -> Options:
    text = section.get(key, str, list, default="")
    with section.blame(key):
        if isinstance(text, list):
            # A list may hold single words, as for a subprocess, or whole options such as "--lr 0.1".
            parts = (Options.parse(w).words if re.match(r"--[\w-]+\s", w) else [w] for w in map(str, text))
            text = [word for part in parts for word in part]
        return check_options(Options.parse(text), key)


def check_options(options: Options, step: str) -> Options:
    for name in options.names:
        if name in _REFUSED.get(step, ()):
            raise InputError(f"{name} cannot be given here: {_REFUSED[step][name]}")
    known = ["corpus", "seed", "run", *["checkpoint"] * (step == "train")]
    for match in (match for value in options.values for match in PLACEHOLDER.finditer(value)):
        if match[1] not in known:
            raise InputError(f"unknown placeholder {match[0]}{suggestion(match[1], known)}")
        if (match[1] == "checkpoint") != bool(match[2]):
            raise InputError(f"{match[0]}: write {{checkpoint:SYSTEM}}, {{corpus}}, {{seed}} or {{run}}")
    return options


def expand_grid(section: Section) -> list[tuple[str, Section]]:
    """Each system that a table stands for, by name, with the grid's values written into its settings."""
    section.allow(*SHARED_KEYS, *_OWN_KEYS)
    pattern, grid = section.trail[-1], section.child("grid")
    axes = {axis: grid.many(axis, str, int, float) for axis in grid.values}
    settings = repr([value for key, value in section.values.items() if key not in ("grid", "label", "latex")])
    for axis, values in axes.items():
        if not values or f"{{{axis}}}" not in pattern or f"{{{axis}}}" not in settings:
            raise grid.error(axis, f"needs values, and {{{axis}}} both in the system's name and in its settings")
    if math.prod(map(len, axes.values())) > MAX_RUNS:
        raise section.error("grid", f"more than the limit of {MAX_RUNS:,} runs")
    found = []
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        with section.blame(""):
            name = check_name(_fill(pattern, {axis: name_part(value) for axis, value in point.items()}), "the name")
        found.append((name, replace(section, values={key: _fill(v, point) for key, v in section.values.items()})))
    return found


def _fill(value: Any, point: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_fill(item, point) for item in value]
    if isinstance(value, str):
        return re.sub(r"\{([\w-]+)\}", lambda match: str(point.get(match[1], match[0])), value)
    return value


@dataclass(frozen=True)
class SystemTable:
    """A system's own table, with the top of the file for what it leaves out."""

    name: str
    own: Section
    top: Section

    def giving(self, key: str) -> Section:
        return self.own if key in self.own.values else self.top

    def settings(self, corpus: Corpus, seeds: list[int] | None, further: Options) -> Settings:
        """Without outputs so far. `seeds` and the `further` training options come from the command line."""
        own, members = self.own, self.own.many("ensemble", str, default=[])
        for key in ("train", "checkpoint"):
            if members and key in own.values:
                raise own.error(key, "an ensemble is not trained; give this to its members")
        external = read_external(own, self.top)
        train = Options() if members or external else self._options("train")
        if not (members or external):
            train |= further.without("--arch") if "--experts" in train else further  # a gate stays a gate
        source = self.giving("checkpoint")
        checkpoint = source.get("checkpoint", str, default=self._recipe().checkpoint).lower()
        if not re.fullmatch(r"best|last|average:[1-9]\d{0,3}", checkpoint):
            raise source.error("checkpoint", 'must be "best", "last" or a mean of the last epochs, as "average:10"')
        if checkpoint == "best" and "--disable-validation" in train:
            raise source.error("checkpoint", 'there is no "best" with --disable-validation; write checkpoint = "last"')
        if checkpoint.startswith("average") and "--no-epoch-checkpoints" in train:
            raise source.error("checkpoint", "an average needs the checkpoints that --no-epoch-checkpoints leaves out")
        if "--paraphraser" in train and own.get("tested", bool, default=True):
            raise own.error("train", "a paraphraser does not translate, so it needs `tested = false`")
        baseline, control_of = self.giving("baseline").get("baseline", str), own.get("control_of", str)
        # An ensemble of named seeds, or a public model, would give the same output under every seed of its own.
        seeded = external.seeded if external else not members or any(":" not in member for member in members)
        row = System(
            name=self.name,
            label=own.get("label", str, default="") or self.name,
            seeds=self._seeds(seeds)[: None if seeded else 1],
            decodings=[],
            baseline=name_part(baseline) if baseline and name_part(baseline) != self.name else None,
            control_of=control_of and name_part(control_of),
            members=list(dict.fromkeys(name_part(member.partition(":")[0]) for member in members)),
            latex=_latex(own),
        )
        return Settings(row, corpus, train, "" if members or external else checkpoint, members, [], external)

    def outputs(self, system: Settings, train: Options) -> list[DecodingJob]:
        """`train` is the system's training options, or those of an ensemble's first member."""
        if not self.own.get("tested", bool, default=True):
            return []
        corpus, source = system.corpus, self.giving("test_sets")
        tests = [split for split in corpus.translated if split != "train"]
        if system.external and (pattern := system.external.outputs):
            tests = [s for s in tests if any(file_for(pattern, s, seed).exists() for seed in system.row.seeds)] or tests
        tests = source.many("test_sets", str, default=tests)
        with source.blame("test_sets"):
            corpus.check_splits(tests)
        if system.external:
            for key in ("outputs", "sources"):
                if len(tests) > 1 and "{split}" not in (getattr(system.external, key) or "{split}"):
                    raise self.giving(key).error(key, "needs {split} in its name, or one split under `test_sets`")
            return [DecodingJob(split, split, corpus.target_lang, Options(), False) for split in tests]
        carried = train.only(*PLUGINS, "--source-lang", "--target-lang")
        if train.get("--task") not in (*MULTITASK, RECONSTRUCTION, PARAPHRASE):  # these decode under the stock task
            carried |= train.only("--task")
        decode = carried | self._options("decode")
        lang = _language(corpus, decode, train, self.own)
        found = [DecodingJob(split, split, lang, decode, False) for split in dict.fromkeys([VALID, *tests])]
        for section in self.top.child("decodings").children():
            options = decode | read_options(section, "decode")
            if options.get("--task") == RECONSTRUCTION:
                options = train.only("--scheme") | options
                if _is_text_only(train):
                    continue
            if any(fnmatch.fnmatchcase(self.name, pattern) for pattern in section.many("systems", str, default="*")):
                with section.blame("split"):
                    corpus.check_splits([split := section.get("split", str, default="")])
                lang = _language(corpus, options, train, section if "reference" in section.values else self.own)
                found.append(DecodingJob(section.trail[-1], split, lang, options, True))
        return found

    def _recipe(self) -> Recipe:
        source = self.giving("recipe")
        with source.blame("recipe"):
            return recipe(source.get("recipe", str, default="quick"))

    def _options(self, step: str) -> Options:
        options = getattr(self._recipe(), step)
        for section in (self.top, self.own):
            options = options.without(*read_options(section, "without").names) | read_options(section, step)
        return options

    def inherited(self, section: Section) -> list[str]:
        """The options that `without` in this section, the file's top or the system's own, could remove."""
        layers = [self._recipe().train, self._recipe().decode]
        if section is self.own:
            layers += [read_options(self.top, "train"), read_options(self.top, "decode")]
        return [name for layer in layers for name in layer.names]

    def _seeds(self, given: list[int] | None) -> list[int]:
        source = self.giving("seeds")
        seeds = source.many("seeds", int, default=[1, 2, 3])
        seeds = seeds if given is None or source is self.own else given
        if not all(0 <= seed < 1 << 31 for seed in seeds) or len(set(seeds)) < len(seeds):
            raise source.error("seeds", "must be different whole numbers from 0 to 2,147,483,647")
        return seeds


def _latex(section: Section) -> str | None:
    text = section.get("latex", str, default="")
    if re.search(r"[\x00-\x1f]", text):  # as TOML reads the \t of "\textbf"
        raise section.error("latex", "holds a tab or the like; write it in single quotes, which keep backslashes")
    bare = re.sub(r"\\.", "", text)
    if bare.count("{") != bare.count("}") or bare.count("$") % 2 or re.search(r"[%&]", bare):
        raise section.error("latex", "would break the table: pair its braces and dollars, and write \\% and \\&")
    return text or None


def _is_text_only(train: Options) -> bool:
    task = train.get("--task", "translation")
    return task == "translation" or (task in MULTITASK and train.number("--translation-ratio") == 1)


def _language(corpus: Corpus, decode: Options, train: Options, section: Section) -> str:
    rebuilds = decode.get("--task") == RECONSTRUCTION and train.get("--scheme").upper() != "T"
    side = section.get("reference", str, default="source" if rebuilds else "target")
    if side not in ("source", "target"):
        raise section.error("reference", 'must be "source" or "target"')
    return decode.get(f"--{side}-lang", corpus.manifest[f"{side}_lang"])
