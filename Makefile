VENV ?= .venv
EXTRAS := cpu,build,test,lint
BIN := $(VENV)/bin
SHIPPED := $(addprefix artifacts/,quotes sarcasm mnist mnist-gru forecast speech)

.PHONY: demo test test-gpu lint benchmark environment

demo: environment
	$(BIN)/edgernn build --sample --out build/sample
	$(BIN)/edgernn predict --backend jit artifacts/sarcasm "area man wins nothing" "how to make the most of a small kitchen"
	$(BIN)/edgernn predict --backend jit artifacts/quotes "What I cannot create, I do not understand."
	$(BIN)/edgernn predict --backend jit artifacts/mnist examples/inputs/digit.png
	$(BIN)/edgernn predict --backend jit artifacts/mnist-gru examples/inputs/digit.png
	$(BIN)/edgernn predict --backend jit artifacts/forecast 12,18,25,31,40,52,61,75,83,96
	$(BIN)/edgernn predict --backend jit artifacts/speech examples/inputs/digits.wav
	$(BIN)/edgernn bench $(SHIPPED) --seconds 0.5

test: environment
	$(BIN)/pytest -q -rfEs -n auto --maxprocesses 4

# It uses the active environment, which needs only the gpu extra and pytest.
test-gpu:
	python3 scripts/run_gpu_tests.py

lint: environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: EXTRAS := $(EXTRAS),benchmarks
benchmark: environment
	$(BIN)/python benchmarks/run.py

environment:
	@scripts/prepare_venv.sh "$(VENV)" $(EXTRAS)
