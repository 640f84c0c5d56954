PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test install lint

demo: $(READY)
	$(BIN)/emmt demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(READY)

# The start-up hook is installed as a copy of boot.py and the kernels are compiled, so a change to either needs a new install.
$(READY): setup.py pyproject.toml scripts/setup-venv.sh fairseq_emmt/compat/boot.py $(wildcard fairseq_emmt/fast/*.cpp)
	PYTHON=$(PYTHON) scripts/setup-venv.sh $(VENV)
	touch $@
