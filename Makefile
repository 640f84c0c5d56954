PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test install lint gpu-check test-floors

demo: $(READY)
	$(BIN)/emmt demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(READY)

# The tests again, in an environment of their own that has the lowest version of each dependency which setup.py allows.
test-floors:
	mkdir -p $(VENV)-floors
	sed -n '/install_requires/,/^    ]/s/^ *"\([^"]*\)>=\([^",]*\).*/\1==\2/p' setup.py > $(VENV)-floors/floors.txt
	PYTHON=$(PYTHON) scripts/setup-venv.sh $(VENV)-floors --constraint $(VENV)-floors/floors.txt
	$(VENV)-floors/bin/pytest --numprocesses 2 --dist worksteal $(ARGS)

# A GPU machine often has an environment of its own, and no network. So an `emmt` on the PATH spares the install.
ACTIVE := $(shell command -v emmt)
gpu-check: $(if $(ACTIVE),,$(READY))
	$(if $(ACTIVE),$(PYTHON),$(BIN)/python) scripts/gpu_check.py $(ARGS)

# The start-up hook is installed as a copy of boot.py and the kernels are compiled, so a change to either needs a new install.
$(READY): setup.py pyproject.toml scripts/setup-venv.sh fairseq_emmt/compat/boot.py $(wildcard fairseq_emmt/fast/*.cpp)
	PYTHON=$(PYTHON) scripts/setup-venv.sh $(VENV)
	touch $@
