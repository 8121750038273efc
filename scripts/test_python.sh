#!/usr/bin/env bash
# Builds the wheel, installs it with PyTorch in target/python, and tests it there. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

environment=$PWD/target/python
if [ ! -x "$environment/bin/uv" ]; then
  python3 -m venv "$environment"
  # uv installs PyTorch several times as fast as pip.
  "$environment/bin/pip" install --quiet uv==0.13.15
fi
export VIRTUAL_ENV=$environment PATH=$environment/bin:$PATH
uv pip install --quiet --requirement python/tests/requirements.txt

rm -rf "$environment/wheel"
maturin build --quiet --locked --profile dev --compatibility linux --out "$environment/wheel"
uv pip install --quiet --reinstall-package ascfuse "$environment"/wheel/*.whl
pytest --quiet "$@"
