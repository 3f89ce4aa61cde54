# A thin front for the CMake presets.
.PHONY: build setup test demo lint format docs clean

SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.cc' '*.h')

build: build/build.ninja
	cmake --build --preset release

build/build.ninja:
	cmake --preset release

setup:
	@tools/install-packages build

test: setup
	$(MAKE) build
	ctest --preset release --parallel $(shell nproc)

demo: setup
	$(MAKE) build/build.ninja
	cmake --build --preset release --target fashion_mlp
	build/bin/fashion_mlp build/fashion_mlp.pb

lint: setup
	@tools/install-packages lint
	$(MAKE) build
	clang-format-19 --dry-run --Werror $(SOURCES)
	tools/tidy

format:
	@tools/install-packages lint
	clang-format-19 -i $(SOURCES)

docs: build
	PULLBACK_REWRITE_DOCS=1 build/bin/pullback_tests --gtest_filter=Docs.TheListOfOpsIsCurrent

clean:
	rm -rf build
