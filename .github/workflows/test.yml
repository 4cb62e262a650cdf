name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # The reference data is not in the repository, so the tests that need it skip here.
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: make test
      - run: .ci/install

  # What a newcomer runs first, on the other compiler and the other machines.
  sim:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, cxx: clang++ }
          - { os: ubuntu-24.04-arm, cxx: g++ }
          - { os: macos-15, cxx: clang++ }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    env:
      CXX: ${{ matrix.cxx }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: make sim
      - run: make sim TB=lut WAVES=1
