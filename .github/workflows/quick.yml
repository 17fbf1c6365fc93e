# Runs `.ci/quick` on each system. This workflow has not run yet.
name: quick

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  native:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      # With no argument, this installs what rust-toolchain.toml names.
      - run: rustup toolchain install
      - run: .ci/quick

  illumos:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: vmactions/omnios-vm@v1
        with:
          usesh: true
          copyback: false
          prepare: |
            pkg install build-essential
            curl --proto '=https' -sSf https://sh.rustup.rs | bash -s -- -y --default-toolchain none
          run: |
            set -e
            . "$HOME/.cargo/env"
            rustup toolchain install
            .ci/quick
