PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
READY := .venv/.installed
PORT ?= 5000

export PATH := $(BIN):$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true

.PHONY: study test ui bench gpu

study: $(READY)
	"$(BIN)/dvc" repro

test: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache
	"$(BIN)/python" -m compileall -q src
	"$(BIN)/pytest" -n 2 --dist loadfile --no-loadscope-reorder
	@(command -v chromium || command -v chromium-browser || command -v google-chrome) > /dev/null \
		|| echo "The browser tests were skipped: install chromium to run them."

ui: $(READY)
	@echo "Runs: http://127.0.0.1:$(PORT)/#/experiments/1/runs?workflowType=machine_learning"
	MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false "$(BIN)/mlflow" ui --workers 1 --port $(PORT)

# torchensemble asks for torchvision, and does not need it here.
bench: $(READY)
	"$(BIN)/pip" install --quiet --no-deps torchensemble==0.2.0 tabm==0.0.3 rtdl_num_embeddings
	"$(BIN)/python" benchmarks/edit_loop.py
	"$(BIN)/python" benchmarks/prediction_speed.py
	"$(BIN)/python" benchmarks/serving.py
	"$(BIN)/python" benchmarks/training_speed.py
	GOMP_SPINCOUNT=1000 "$(BIN)/python" benchmarks/speed_limits.py

# With CIFAR=FOLDER, the study is of CIFAR-10.
gpu: $(READY)
	@"$(BIN)/python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA device here, so there is nothing to run.")'
	"$(BIN)/pytest" tests/models/test_devices.py
	"$(BIN)/python" benchmarks/gpu.py $(if $(CIFAR),--cifar "$(CIFAR)")

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Set PYTHON to Python 3.11 or later.")'
	test -d .venv || $(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
