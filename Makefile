# Each target sets up what it needs. `make test PYTHON=python3.13` uses that interpreter, in an
# environment of its own. ARGS goes to the program: `make test ARGS="-k retry"`.

ifeq ($(origin PYTHON),undefined)
PYTHON := python3
VENV := .venv
else
VENV := .tools/venvs/$(shell $(PYTHON) -c "import platform; print(platform.python_version())")
endif
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable
WORKERS ?= 3
# Without bytecode, each pytest process would spend seconds compiling its plugins.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/python -m pytest --numprocesses $(WORKERS) --dist worksteal

.PHONY: demo fastapi-shop django-shop test test-all fuzz lint chaos bench

demo: $(VENV)/.installed
	$(BIN)/webhookd demo

fastapi-shop: $(VENV)/.installed
	$(BIN)/python examples/run.py fastapi

django-shop: $(VENV)/.installed-django
	$(BIN)/python examples/run.py django

test: $(VENV)/.installed-dev
	$(PYTEST) --quick $(ARGS)

test-all: $(VENV)/.installed-dev
	$(PYTEST) $(ARGS)

fuzz: $(VENV)/.installed-dev
	$(PYTEST) --quick -m hypothesis --hypothesis-profile=long --timeout=0 $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

chaos: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.chaos $(ARGS)

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/.installed: pyproject.toml $(VENV)/.created
	$(INSTALL) .
	touch $@

$(VENV)/.installed-django: pyproject.toml $(VENV)/.created
	$(INSTALL) . "django>=5.2"
	touch $@ $(VENV)/.installed

$(VENV)/.installed-dev: pyproject.toml $(VENV)/.created
	$(INSTALL) ".[dev]"
	touch $@ $(VENV)/.installed $(VENV)/.installed-django
