name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

# Both jobs start from a bare Debian 12 and the toolchain, so they also prove that the scripts install
# all else that they need.
jobs:
  demo:
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - run: apt-get -qq update && apt-get -qq -y install ca-certificates
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: scripts/toolchain
      - run: scripts/demo

  checks:
    runs-on: ubuntu-latest
    container:
      image: debian:12
      # The Soft-RoCE guest and some tests make namespaces, and --init reaps orphaned processes.
      options: --privileged --init
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: apt-get -qq update && apt-get -qq -y install ca-certificates
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: scripts/toolchain
      - run: .ci/run
