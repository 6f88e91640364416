#!/usr/bin/env bash
# The CUDA tests and the array benchmarks in one go, within ten minutes, carrying on past failures.
# It installs nothing, and needs neither rasterio nor FAISS. Logs and results go to the folder given.
set -uo pipefail
cd "$(dirname "$0")/.."
logs=${1:-gpu-logs}
mkdir -p "$logs"
export PYTHONPATH="src${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
python=${PYTHON:-python3}
status=0

timeout 240 "$python" -m pytest -q -n 8 -k cuda --tb=short >"$logs/tests.log" 2>&1 || status=1
tail -n 30 "$logs/tests.log"
for suite in local svm mixtures networks context swarm; do
  timeout 55 "$python" scripts/benchmark.py "$suite" --device cuda --no-peers --record 2>&1 | tee -a "$logs/benchmarks.log" || status=1
done
tar -czf "$logs/results.tar.gz" docs/benchmarks
exit $status
