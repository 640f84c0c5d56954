"""The package's shape: imports go one way, and the light parts stay light."""

import ast
import re
import subprocess
import sys

from toys import ROOT

LAYERS = [
    {"errors"},
    {"formats"},
    {"compat"},
    {"data", "modules"},
    {"fusion"},
    {"models", "training"},
    {"tasks"},
    {"prepare"},
    {"evaluate"},
    {"deploy", "report"},
    {"experiment"},
    {"paraphrase", "demo", "bench"},
    {"cli"},
    {"__main__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def test_a_module_imports_only_from_its_own_folder_or_a_lower_layer():
    package, wrong = ROOT / "fairseq_emmt", []
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("fairseq_emmt."):
                other = node.module.split(".")[1]
                if other != own and RANK[other] >= RANK[own]:
                    wrong.append(f"{path.name} imports {node.module}")
    assert wrong == []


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
    loaded = modules_after("import fairseq_emmt; fairseq_emmt.register()")
    assert "fairseq_emmt.tasks.multitask" in loaded and not loaded & {"spacy", "torchvision"}
