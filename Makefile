PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LAYERS := schemas inference transforms pipeline
SOURCES := $(shell find $(LAYERS) -type f -not -path '*/__pycache__/*')

.PHONY: install demo test test-cluster lint benchmark-env

install: $(VENV)/.installed

# $(1) names the extras.
define install
	@test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@rm -rf build crowdsift.egg-info
	$(BIN)/python -m pip install --quiet --disable-pip-version-check ".$(1)"
	@touch $@
endef

$(VENV)/.installed: setup.py $(SOURCES)
	$(call install,)

$(VENV)/.with-%: setup.py $(SOURCES)
	$(call install,[$*])

demo: install
	mkdir -p demo
	$(BIN)/crowdsift simulate --out demo/crowd.csv --truth demo/truth.csv
	$(BIN)/crowdsift run demo/crowd.csv --rule optimal --out demo/optimal --overwrite
	$(BIN)/crowdsift evaluate demo/optimal --truth demo/truth.csv
	$(BIN)/crowdsift run demo/crowd.csv --out demo/adaptive --overwrite --report
	$(BIN)/crowdsift evaluate demo/adaptive --truth demo/truth.csv

test: $(VENV)/.with-test
	$(BIN)/pytest -q

test-cluster: $(VENV)/.with-test $(VENV)/.with-kafka $(VENV)/.with-gcp
	trap 'scripts/services stop' EXIT; scripts/services start && $(BIN)/pytest -q tests/cluster

# mypy needs the folders under their installed names.
lint: $(VENV)/.with-lint $(VENV)/.with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p $(VENV)/source/crowdsift
	ln -sf $(abspath $(LAYERS)) $(VENV)/source/crowdsift/
	cd $(VENV)/source && ../bin/mypy --config-file $(abspath pyproject.toml) crowdsift

benchmark-env: $(VENV)/.with-benchmark $(VENV)/.with-test $(VENV)/.with-kafka
