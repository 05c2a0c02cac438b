# The four stages of a release, for a project whose kernel is gemm.c. Both pipelines call these.
OPDIFF_INCLUDE ?= $(dir $(shell command -v opdiff))../include
CFLAGS ?= -O3

# The build that the new one must be no slower than: the last release, or else the commit before.
OLD ?= $(shell git describe --tags --abbrev=0 HEAD^ 2>/dev/null || echo HEAD^)

reports = --json reports/$@.json --junit reports/$@.xml --html reports/$@.html

.PHONY: build gate benchmark package

build: out/libkernels.so

out/libkernels.so: gemm.c
	mkdir -p out
	$(CC) $(CFLAGS) -shared -fPIC -I$(OPDIFF_INCLUDE) $< -o $@

gate: build
	mkdir -p reports
	opdiff gate check gate.toml $(reports)

# Interleaved with the old build, so that a busy machine slows both alike.
benchmark: build
	rm -rf out/old
	mkdir -p out/old reports
	git archive --output out/old.tar '$(OLD)'
	tar -xf out/old.tar -C out/old
	$(MAKE) -C out/old build
	opdiff bench --target out/libkernels.so --against out/old/out/libkernels.so \
	  --save reports/times.json $(reports)

package: build
	tar -czf out/kernels.tar.gz reports -C out libkernels.so
