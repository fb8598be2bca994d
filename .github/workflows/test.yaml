# `make test`, one job for each of its parts. A release calls this too.
name: Test
on:
  pull_request:
  push:
    branches: [main]
  workflow_call:
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        target: [lint, unit, e2e]
    env:
      # PyTorch's index of wheels. Without it, torch comes from PyPI with gigabytes of CUDA.
      TORCH_INDEX: ${{ vars.TORCH_INDEX }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - run: make ${{ matrix.target }}
