#!/usr/bin/env bash
# usage: setup-venv.sh [FOLDER [OPTIONS OF PIP]]
# Builds a virtual environment (default: .venv) with this checkout, its test tools and spaCy's English model.
set -euo pipefail
venv=${1:-.venv}

"${PYTHON:-python3}" -m venv "$venv"
# fairseq needs omegaconf 2.0, whose metadata pip 24.1 and later refuse.
"$venv/bin/python" -m pip install --quiet 'pip>=23,<24.1'
"$venv/bin/python" -m pip install --editable "$(cd "$(dirname "$0")/.." && pwd)[dev]" "${@:2}"
"$venv/bin/emmt" install-pipeline en_core_web_sm
