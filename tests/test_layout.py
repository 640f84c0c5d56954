"""The package's shape: imports go one way, and the light parts stay light."""

import ast
import re
import subprocess
import sys

import pytest

from toys import ROOT

LAYERS = [
    {"errors"},
    {"formats"},
    {"compat"},
    {"core"},
    {"fast", "reconstruction", "mixture"},
    {"training", "fusion"},
    {"pretrained"},
    {"plugin"},
    {"prepare"},
    {"evaluate"},
    {"translate", "report"},
    {"export", "catalogue", "serve"},
    {"experiment", "pivot"},
    {"paraphrase", "bench", "pipeline"},
    {"demo"},
    {"cli"},
    {"__main__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}
# The package's own names import on first use.
HOMES = {"register": "plugin", "Request": "translate", "Translator": "translate"}


def upward_imports(source, own):
    """The folders above or beside `own` that a module reaches, by any form of import or through the package's names."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.Attribute):
            names.append(ast.unparse(node))
    used = {name.split(".")[1] for name in names if name.startswith("fairseq_emmt.")}
    return {
        other for other in (HOMES.get(name, name) for name in used) if other != own and RANK.get(other, -1) >= RANK[own]
    }


def test_a_module_imports_only_from_its_own_folder_or_a_lower_layer():
    package = ROOT / "fairseq_emmt"
    found = {
        str(path): upward_imports(path.read_text("utf-8"), path.relative_to(package).parts[0].removesuffix(".py"))
        for path in set(package.rglob("*.py")) - {package / "__init__.py"}
    }
    assert {path: others for path, others in found.items() if others} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import fairseq_emmt\ndef load(): fairseq_emmt.register()",
        "from fairseq_emmt import register",
        "from fairseq_emmt import plugin",
        "import fairseq_emmt.plugin.tasks",
        "from fairseq_emmt.plugin.tasks import EMMTTask",
    ],
)
def test_every_way_up_is_noticed(source):
    assert upward_imports(source, "core") == {"plugin"} and not upward_imports(source, "translate")


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


def test_help_and_formats_need_no_torch():
    code = "import fairseq_emmt.formats.features\nfrom fairseq_emmt.cli.main import build_parser; build_parser()"
    assert not modules_after(code) & {"torch", "fairseq", "spacy", "PIL"}


def test_a_log_gets_few_redrawings_of_a_progress_bar():
    code = (
        "import time\nfrom fairseq_emmt.cli.main import main\nmain(['list', '--recipe', 'quick'])\n"
        "from tqdm import tqdm\nfor _ in tqdm(range(4)): time.sleep(0.11)"
    )
    log = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr
    assert re.findall(r"(\d)/4", log) == ["0", "4"]


def test_the_start_up_hook_does_not_import_the_package():
    loaded = modules_after("")
    assert "_fairseq_emmt_boot" in loaded and "fairseq_emmt" not in loaded


def test_training_needs_no_vision_or_parsing_library():
    """So `make gpu-check` runs on a machine that has little more than torch and fairseq."""
    loaded = modules_after("import fairseq_emmt.plugin, fairseq_emmt.experiment.runner, fairseq_emmt.bench.train")
    assert not loaded & {"spacy", "torchvision", "ctranslate2", "langcodes", "sentencex"}
