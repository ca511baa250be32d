PYTHON ?= python3
BIN := .venv/bin

# Tests start many processes, and without this each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

# One more than there are cores, since many tests spend a while waiting.
WORKERS := $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)

# The tests that most changes would break.
QUICK := tests/test_conformance.py tests/test_bad_input.py tests/test_mutations.py \
	tests/format/test_format_1.py tests/checkpoints/test_get.py tests/checkpoints/writing/test_put.py \
	tests/checkpoints/writing/test_put_writes.py tests/lifecycle/test_deletion.py

.PHONY: demo chat test quick test-aioboto3 test-exhaustive test-ministack test-agent-server lint soak bench bench-store lambda live

demo: .venv/demo
	@$(BIN)/langgraph-dynamodb demo

chat: .venv/demo
	@$(BIN)/python examples/chat_service.py

test: .venv/dev
	$(BIN)/pytest -q -n $(WORKERS) -k "not aioboto3 and not exhaustive"

test-aioboto3: .venv/dev
	$(BIN)/pytest -q -n auto -k "aioboto3 and not exhaustive"

test-exhaustive: .venv/dev
	$(BIN)/pytest -q -n auto -k exhaustive

quick: .venv/dev
	$(BIN)/pytest -q -n auto -k "not aioboto3 and not exhaustive" $(QUICK)

test-ministack: .venv-ministack/ready
	TEST_ON=ministack .venv-ministack/bin/pytest -q -n auto

test-agent-server: .venv-agent-server/ready
	.venv-agent-server/bin/pytest -q -m agent_server tests/agent_server

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/cfn-lint infra/cloudformation.yaml examples/lambda/template.yaml

soak: .venv/dev
	$(BIN)/python -m tests.soak

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks

bench-store: .venv-ministack/ready
	.venv-ministack/bin/python -m benchmarks.store

# Against an AWS account, and only when told: make live ON=aws
live: .venv/dev
	$(BIN)/python -m tests.live $(ON)

# The Lambda example with all that it imports. The wheels are Lambda's, whatever this machine is.
lambda: | $(BIN)/uv
	rm -rf dist/lambda
	$(BIN)/uv pip install -q -p .venv --target dist/lambda --link-mode copy \
		--python-version 3.13 --python-platform x86_64-manylinux_2_34 \
		--only-binary :all: --no-binary langgraph-dynamodb --refresh-package langgraph-dynamodb \
		. "langgraph>=1.3.6"
	cp examples/lambda/handler.py dist/lambda

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

.venv/demo: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q -p .venv -e ".[cli,local]" --group chat
	@touch $@

.venv/dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q -p .venv -e ".[aioboto3,cli,local,otel]" --group test --group lint
	@touch $@

.venv-ministack/ready: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv -q --allow-existing -p $(BIN)/python .venv-ministack
	$(BIN)/uv pip install -q -p .venv-ministack -e ".[cli,local,otel]" --group test --group ministack
	@touch $@

.venv-agent-server/ready: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv -q --allow-existing -p $(BIN)/python .venv-agent-server
	$(BIN)/uv pip install -q -p .venv-agent-server -e ".[local]" --group agent-server
	@touch $@

.venv-bench/ready: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv -q --allow-existing -p $(BIN)/python .venv-bench
	$(BIN)/uv pip install -q -p .venv-bench -e ".[local]" --group bench
	@touch $@
