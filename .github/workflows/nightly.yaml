# The suites that are too slow for a pull request, one job each.
# Left out are the benchmarks of speed, which need a quiet machine,
# and e2e/test_real_kueue.py, for which Kueue is installed by hand.
name: Nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read

jobs:
  suite:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        target:
          - long
          - models
          - demo serve-check
          - gpu-check ARGS=--stand-in
          - bench NAME=architectures
          - scenario NAME=admin
          - scenario NAME=chaos
          - scenario NAME=gate
          - scenario NAME=gaudi
          - scenario NAME=gsm8k
          - scenario NAME=nightly
          - scenario NAME=preferences
          - scenario NAME=recipes
          - scenario NAME=vision
          - scenario NAME=walkthrough
    env:
      TORCH_INDEX: ${{ vars.TORCH_INDEX }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the test of an upgrade builds the last release
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - run: make .venv/installed ${{ matrix.target }}
