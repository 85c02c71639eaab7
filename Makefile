# Works with Make 3.81. A variable that is not set leaves the choice to cbrun, or to the suite file.
# Paths reach the recipes through the environment, so they may hold spaces and quotes.
# ENV_FILE comes first, since exporting a variable defines it. A suite file names its own.
ENV_FILE ?= $(if $(SUITE)$(AGENT_SPEC),,$(firstword $(wildcard $(patsubst %,agents/%.env,$(or $(BACKEND),codex)))))
export AGENT_SPEC CASES_ROOT OUT SUITE ENV_FILE WORKSPACE RESCORED

CASES = $(if $(SUITE),--suite "$$SUITE") $(if $(CASES_ROOT),--cases-root "$$CASES_ROOT") $(addprefix --case ,$(CASE))
EVERY = $(if $(SUITE)$(CASE),,--all)
AGENTS = $(addprefix --backend ,$(BACKEND)) $(if $(AGENT_SPEC),--agent-spec "$$AGENT_SPEC") \
  $(addprefix --model ,$(MODEL)) $(if $(ENV_FILE),--env-file "$$ENV_FILE")
RUN = $(if $(OUT),--out "$$OUT") $(addprefix --jobs ,$(JOBS)) $(addprefix --repeat ,$(REPEAT)) $(ARGS)
RUN_DIR = $(if $(OUT),"$$OUT",$(if $(SUITE),--suite "$$SUITE",benchmark/output/cbrun))
# A file's tests share their images, and the files that build the largest come first.
PYTEST = CBRUN_TEST_NO_SKIPS=1 .venv/bin/pytest -q --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: help setup demo smoke bench judge report check build suite test test-long lint speed clean
.NOTPARALLEL:

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-9s %s\n", $$1, $$2 }' Makefile

setup: ## make the virtual environment, the engine and the base image, where they are missing
	@bin/setup engine
	@bin/setup venv

demo: setup ## case010 with oracle, nop and the real Codex CLI on a scripted model; needs no key
	@.venv/bin/python -m cbrun.scripted --solution cases/case010/milestones/gt/code -- \
	  bin/cbrun --cases-root cases --case case010 --backend oracle --backend nop --backend codex \
	  --model openai/scripted-model --out "$${OUT:-benchmark/output/demo-$$(date +%Y%m%d-%H%M%S)}"

smoke: setup ## one tiny case with your own key, from agents/BACKEND.env: BACKEND MODEL
	bin/cbrun --cases-root cases --case case000 $(AGENTS) --agent-timeout-sec 300 --retries 0 \
	  --out "$${OUT:-benchmark/output/smoke}"

bench: setup ## run trials: CASE BACKEND AGENT_SPEC MODEL CASES_ROOT OUT JOBS REPEAT SUITE ENV_FILE ARGS
	$(if $(SUITE)$(CASE)$(ARGS),,$(error give CASE=ID, SUITE=FILE or ARGS=--all))
	bin/cbrun $(CASES) $(AGENTS) $(RUN)

judge: setup ## judge the run in OUT again (into RESCORED), or a WORKSPACE against a CASE
	bin/cbrun-judge $(if $(WORKSPACE),--workspace "$$WORKSPACE",$(RUN_DIR)) $(CASES) \
	  $(if $(RESCORED),--out "$$RESCORED") $(addprefix --jobs ,$(JOBS))

report: ## print the report of the run in OUT, or of a SUITE: FORMAT
	bin/cbrun report $(RUN_DIR) $(addprefix --format ,$(FORMAT))

check: setup ## prove the cases sound; stops on a proven defect: CASE CASES_ROOT SUITE
	bin/cbrun check $(CASES) $(EVERY) --proven-only

build: setup ## build the images: CASE BACKEND AGENT_SPEC CASES_ROOT SUITE
	bin/cbrun build $(CASES) $(EVERY) $(AGENTS)

suite: check build ## check, build, run or resume, and report: SUITE, or the variables of bench
	bin/cbrun $(CASES) $(EVERY) $(AGENTS) $(RUN) --resume; status=$$?; \
	  [ $$status -gt 1 ] || bin/cbrun report $(RUN_DIR); exit $$status

lint: ## ruff on all code, pyright on the source, shellcheck on the launchers
	@bin/setup test
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/pyright
	shellcheck bin/* .ci/run

test: lint ## lint, types and the tests, which run shellcheck on the rendered scripts: ARGS
	$(PYTEST) -m 'not long' $(ARGS)

test-long: lint ## the few tests that do not fit into the 20 minutes of CI
	$(PYTEST) -m long $(ARGS)

speed: ## time cbrun beside bare Docker and Harbor: ARGS
	@bin/setup test
	PYTHONPATH=tests .venv/bin/python -m speed $(ARGS)

clean: ## save and remove what killed runs left, and free stale images; never touches a run folder
	bin/cbrun clean
