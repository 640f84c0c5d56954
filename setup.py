"""Packaging. Besides the package, every install gets the start-up hook that lets fairseq import."""

import platform
import re
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_py import build_py
from setuptools.command.editable_wheel import editable_wheel
from wheel.wheelfile import WheelFile

ROOT = Path(__file__).parent
PACKAGE = ROOT / "fairseq_emmt"
# It declares no licence and has no source package, so it is left to the user's choice.
ALIGNER = "systran-align>=3.5; python_version < '3.12' and sys_platform == 'linux' and platform_machine == 'x86_64'"


def hook_files() -> dict[str, bytes]:
    """The hook is a top-level module, because it has to run without importing the package."""
    return {
        "_fairseq_emmt_boot.py": (PACKAGE / "compat" / "boot.py").read_bytes(),
        "fairseq_emmt_boot.pth": b"import _fairseq_emmt_boot; _fairseq_emmt_boot.install()\n",
    }


def kernels() -> list[Extension]:
    """One library for each instruction set. Without a compiler the install goes on, and torch does their work."""
    threads = ["-fopenmp"] if platform.system() == "Linux" else []
    avx512 = ["-mfma", *(f"-mavx512{part}" for part in ("f", "bw", "dq", "vl"))]
    builds: dict[str, list[str]] = {"kernels_portable": []}
    if platform.machine() == "x86_64":
        builds = {"kernels_avx2": ["-mavx2", "-mfma"], "kernels_avx512": avx512, "products": [*avx512, "-mavx512bf16"]}
        builds["products_amx"] = [*builds["products"], "-mamx-tile", "-mamx-bf16"]
        builds["products_float32"] = [*avx512, "-DFLOAT32"]
    return [
        Extension(
            f"fairseq_emmt.fast._{name}",
            [f"fairseq_emmt/fast/{name.partition('_')[0]}.cpp"],
            extra_compile_args=["-std=c++17", "-O3", "-g0", *threads, *flags],
            extra_link_args=threads,
            optional=True,
        )
        for name, flags in builds.items()
    ]


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            for name, content in hook_files().items():
                Path(self.build_lib, name).write_bytes(content)


class EditableWithHook(editable_wheel):
    def run(self) -> None:
        super().run()
        # An editable wheel leaves out the build folder, so the hook goes into the finished archive.
        (path,) = Path(self.dist_dir).glob("fairseq_emmt-*.editable-*.whl")
        with WheelFile(path) as wheel:
            files = {name: wheel.read(name) for name in wheel.namelist() if name != wheel.record_path}
        with WheelFile(path, "w") as wheel:
            for name, content in {**hook_files(), **files}.items():
                wheel.writestr(name, content)


setup(
    name="fairseq-emmt",
    version=re.findall(r'__version__ = "(.+)"', (PACKAGE / "__init__.py").read_text("utf-8"))[0],
    description="A fairseq plugin that trains translators with images and runs them without",
    long_description=(ROOT / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=find_packages(include=["fairseq_emmt*"]),
    package_data={"fairseq_emmt": ["py.typed", "*/*.html", "*/*.css", "*/*.js", "*/*.toml"]},
    ext_modules=kernels(),
    install_requires=[
        "fairseq==0.12.2",
        "torch>=2.6",
        "torchvision>=0.21",
        "numpy>=2",
        "spacy>=3.8.2,<3.9",
        "sacrebleu>=2.4",
        "sacremoses>=0.1.1",
        "sentencepiece>=0.2",
        "transformers>=5.27",  # whose decoders take `cache`; an older one would ignore it
        "huggingface-hub>=2.4",
        "safetensors>=0.8",
        "pillow>=11.3",
        "timm>=1.0.21",
        "langcodes>=3.5",
        "gflanguages>=0.7.12",
        "protobuf>=7.36.1",  # which the newest sentencepiece's model format is compiled for
        "py3langid>=0.4",
        "psutil>=5.9",
        "babel>=2.14",
        "unicode-rbnf>=2.4",
        "lxml>=5",
        "pyarrow>=16",
        "tokenizers>=0.23.3,<1",
        "regex>=2025.10.22",
        "sentencex>=1.0.32",
        "openpyxl>=3.1.5",
        "defusedxml>=0.7",
        "jinja2>=3.1.2",
        "tensorboardX>=2.6.2.2",
        "tqdm>=4.66",
        "ctranslate2>=4.9.1",  # which scales an untied T5's output rightly
        "scipy>=1.13",
        "submitit>=1.5.4",
        "tabulate>=0.9",
        "subword-nmt>=0.3.8",
        "flask>=3.1",
        "pyspellchecker>=0.9.1",
        "simplemma>=2,<3",  # whose list of languages is not public
        "waitress>=3.0.1",
    ],
    extras_require={
        "align": [ALIGNER],
        "dev": [
            ALIGNER,
            "markdown-it-py",
            "playwright",
            "libretranslatepy",
            "deep-translator",
            "sacrebleu[ja]",
            "types-tabulate",
            "build",
            "hypothesis",
            "mypy~=2.5.0",
            "pytest",
            "pytest-xdist",
            "ruff~=0.17.8",
            "setuptools>=77",
            "types-tqdm",
            "wheel",
        ],
    },
    entry_points={"console_scripts": ["emmt = fairseq_emmt.cli.main:main"]},
    cmdclass={"build_py": BuildWithHook, "editable_wheel": EditableWithHook},
)
