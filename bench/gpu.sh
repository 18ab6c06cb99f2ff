#!/usr/bin/env bash
# Builds, checks and times fastnn on a real GPU. docs/benchmarks.md describes the stages.
set -uo pipefail

all=(build tests sanitize mnist bench scaling)
usage() {
  echo "usage: $0 LOG_FOLDER [STAGE...]   stages: ${all[*]}" >&2
  exit 2
}
(($#)) || usage
stages=" ${*:2} "
for stage in $stages; do [[ " ${all[*]} " == *" $stage "* ]] || usage; done
(($# > 1)) || stages=" ${all[*]} "
mkdir -p "$1" && logs=$(realpath "$1") && cd "$(dirname "$0")/.." || exit 2

python=${PYTHON:-python3}
work=$PWD/build/gpu
mkdir -p "$work"
export PYTHONPATH=$work/site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 FASTNN_TEST_GPU=1
scratch=$(mktemp -d) && trap 'rm -r "$scratch"' EXIT || exit 2

wanted() { [[ $stages == *" $1 "* ]]; }

# step NAME SECONDS COMMAND...: runs the command under a time limit, and records how it ended.
step() {
  local name=$1 limit=$2 start=$SECONDS status=passed
  timeout -k 5 "$limit" "${@:3}" >"$scratch/$name.log" 2>&1 || status="FAILED with status $?"
  local line="$name: $status after $((SECONDS - start)) s of $limit"
  {
    flock 3 # steps that end together write one after another
    echo "=== $line" | tee -a "$logs/gpu.log"
    cat "$scratch/$name.log" >>"$logs/gpu.log"
    tail -n "${lines:-12}" "$scratch/$name.log" | cut -c -200
    echo "$line" >&3
  } 3>>"$scratch/summary"
}

finish() {
  echo "=== summary" && tee -a "$logs/gpu.log" <"$scratch/summary"
  ! grep -q FAILED "$scratch/summary"
  exit
}

step card 20 nvidia-smi --query-gpu=name,driver_version,compute_cap --format=csv,noheader
grep -q FAILED "$scratch/summary" && finish

if wanted build; then
  capability=$(head -n 1 "$scratch/card.log" | sed 's/.*, //; s/\.//')
  rm -rf "$work/site" "$work/kernels.so"
  # The kernel tests call a library of their own, which each test process would otherwise compile.
  PYTHONPATH=tests:$PYTHONPATH step build-test-kernels 120 "$python" -c \
    'import sys, cuda_kernels; cuda_kernels.build(*sys.argv[1:])' "$work" "$capability" &
  lines=4 step build 120 "$python" -m pip install --no-index --no-build-isolation --no-deps \
    --target "$work/site" -C build-dir="$work/cmake" -C cmake.define.FASTNN_CUDA=ON \
    -C cmake.define.CMAKE_CUDA_ARCHITECTURES="$capability-real" .
  wait
  [[ -d $work/site/fastnn ]] || finish
fi
[[ -f $work/kernels.so ]] && export FASTNN_TEST_KERNELS=$work/kernels.so

# Nothing is timed in these stages, so they share the card and the cores.
pytest=("$python" -m pytest -q --tb=short -p no:cacheprovider --continue-on-collection-errors)
if wanted tests; then
  parallel=()
  "$python" -c 'import xdist' 2>/dev/null && parallel=(-n "$((($(nproc) + 1) * 2 / 3))")
  OPENBLAS_NUM_THREADS=1 step tests 160 "${pytest[@]}" "${parallel[@]}" &
fi
if wanted sanitize; then
  for tool in memcheck racecheck; do
    OPENBLAS_NUM_THREADS=1 lines=5 step $tool 160 compute-sanitizer --tool $tool \
      --kernel-name kns=fastnn --error-exitcode 9 "${pytest[@]}" -m "cuda and sanitize" &
  done
fi
if wanted mnist; then
  # shellcheck disable=SC2016
  lines=3 step mnist 60 bash -c '"$0" -m fastnn train mnist --device cuda --seed 0 |
    awk "{ print } /^test accuracy:/ { good = \$3 >= 0.97 } END { exit !good }"' "$python" &
fi
wait

# bench NAME SECONDS ARGUMENTS...: one run of the benchmark, whose JSON files are kept.
bench() {
  lines=0 step "$1" "$2" "$python" -m bench --out "$scratch/$1" --rounds 3 --timeout 75 "${@:3}"
  for file in "$scratch/$1"/*.json; do
    [[ -f $file ]] || { tail -n 12 "$scratch/$1.log" && break; }
    cp "$file" "$logs/$1-${file##*/}"
    sed -n '/^###/,$p' "${file%.json}.md" | tr -s ' -'
  done
}
wanted bench && bench bench 160 --device cuda
if wanted scaling; then
  for threads in 1 4 16; do
    ((threads <= $(nproc))) && bench "cpu$threads" 45 training --threads "$threads" --peers jax
  done
fi
finish
