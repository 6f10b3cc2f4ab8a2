name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - name: make test, with Kafka through testcontainers
        run: .ci/run
        env:
          TEST_KAFKA_RUNTIME: docker

  wheels:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    steps:
      - uses: actions/checkout@v5
      - uses: pypa/cibuildwheel@v3.2.1
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    env:
      COMPOSE_PROFILES: sharded
    steps:
      - uses: actions/checkout@v5
      - run: docker compose up --build --wait --wait-timeout 300
      - name: The service and every member show the simulated market
        run: |
          for port in 8000 8001 8002 8003; do
            timeout 60 sh -c "until curl -fsS 127.0.0.1:$port/statistics | grep '\"count\":[1-9]'; do sleep 1; done"
          done
      - name: A producer on the host reaches the service
        run: |
          sudo apt-get -qq update && sudo apt-get -qq install --yes kcat
          printf '{"instrument":"HOST","amount":1.5,"timestamp":%s}\n' "$(date +%s%3N)" |
            kcat -P -b 127.0.0.1:9092 -t ticks
          timeout 20 sh -c "until curl -fsS 127.0.0.1:8000/statistics/HOST | grep '\"count\":1'; do sleep 1; done"
      - if: failure()
        run: docker compose logs --tail 200
