name: release

# A pull request from a fork would run its code on your machine, so only pushes start this.
on: [push, workflow_dispatch]

permissions:
  contents: read

jobs:
  release:
    # The runner has opdiff on its PATH, and is of the kind that recorded the baseline.
    runs-on: [self-hosted, linux]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the benchmark builds the last release too
          persist-credentials: false
      - name: Build
        run: make build
      - name: Gate
        run: make gate
      - name: Benchmark
        run: make benchmark
      - name: Package
        run: make package
      - uses: actions/upload-artifact@v4
        with:
          name: kernels
          path: out/kernels.tar.gz
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: reports
