# Sourced by each step, so that it can run alone: a scratch folder, uv and conda-forge.
set -euo pipefail
unset PYTHONDONTWRITEBYTECODE
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

make -s .venv/dev
uv() { "$root/.venv/bin/uv" "$@"; }

from_conda_forge() { # FOLDER PACKAGE...
    if ! command -v micromamba > /dev/null; then
        echo "This step needs micromamba on the PATH, to install: ${*:2}" >&2
        return 1
    fi
    micromamba create -q -y --override-channels -c conda-forge -p "$@"
}

core_tests() { # ENVIRONMENT
    "$1/bin/python" -m pytest -q -n auto -p no:cacheprovider \
        tests/test_conformance.py tests/format tests/aws tests/operation tests/content \
        tests/thread tests/checkpoints tests/lifecycle tests/migration
}
