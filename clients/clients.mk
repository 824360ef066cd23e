# The Python package and the Snakemake plugin. The Makefile includes this.

PACKAGES := $(call venv,packages,clients/requirements.txt)
WITH_DASK := $(call venv,dask,clients/python/bench-requirements.txt)

.PHONY: test-python bench-python lint-packages

# It also needs git, and Python 3.11 or later with its own tests. TESTS takes pytest's arguments.
test-python: build $(PACKAGES)/ready
	cd clients && $(PACKAGES)/bin/pytest --quiet $(TESTS)

bench-python: build $(WITH_DASK)/ready
	PYTHONPATH=clients:clients/python/src $(WITH_DASK)/bin/python clients/python/bench.py

lint-python: lint-packages
lint-packages: $(LINTERS)/ready
	$(LINTERS)/bin/mypy --strict --ignore-missing-imports --cache-dir $(TARGET)/mypy-packages \
	  clients/python/src/spillway clients/snakemake/src/snakemake_executor_plugin_spillway \
	  clients/local_stack.py clients/python/bench.py

$(PACKAGES)/ready: PINS = clients/requirements.txt
$(WITH_DASK)/ready: PINS = clients/python/bench-requirements.txt
$(PACKAGES)/ready $(WITH_DASK)/ready:
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --requirement $(PINS)
	touch $@
