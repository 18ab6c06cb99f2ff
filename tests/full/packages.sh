#!/bin/bash
# Installs the package as users do, outside the checkout, and trains with each installation.
# It leaves the last commit's wheel in FOLDER.
#
# Usage: packages.sh PYTHON_WITH_BUILD OLDEST_PYTHON FOLDER
set -euo pipefail
checkout=$PWD python=$(realpath -s "$1") oldest=$2 wheels=$(realpath -m "$3")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# With no working nvcc, the default build leaves CUDA out.
export CUDACXX=false

trains() {
  "$1/bin/fastnn" info | grep "built without CUDA"
  "$1/bin/fastnn" train digits --seed 0 | grep -E "test accuracy: (9[5-9]|0\.9[5-9])"
  ls "$1"/lib/*/site-packages/fastnn/{py.typed,_cpu.pyi}
}

echo "== An sdist, and a wheel made from it, on the oldest Python and NumPy"
"$python" -m build --quiet --sdist --outdir . "$checkout"
# Where pyenv supplies the command, this selects the version behind it.
PYENV_VERSION=3.10 "$oldest" -m venv oldest
oldest/bin/pip wheel --quiet --no-deps --no-cache-dir fastnn-*.tar.gz
if "$python" -m zipfile --list fastnn-*.whl | tail -n +2 | grep -vE '^fastnn(/|-.*\.dist-info/)'; then
  echo "The wheel holds these files outside the package." >&2
  exit 1
fi
oldest/bin/pip install --quiet "$(echo fastnn-*.whl)[test]" 'numpy==1.26.*'
trains oldest
tar -xf fastnn-*.tar.gz
(cd fastnn-*/ && ../oldest/bin/python -m pytest -q -m "sanitize and not cuda")

echo "== The last commit, through git"
"$python" -m venv git
git/bin/pip wheel --quiet --no-deps --no-cache-dir --wheel-dir "$wheels" "git+file://$checkout"
git/bin/pip install --quiet "$wheels"/*.whl scikit-learn
trains git
