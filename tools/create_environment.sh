#!/usr/bin/env bash
# Usage: create_environment.sh ENVIRONMENT_FILE PREFIX
set -euo pipefail
file=$1 prefix=$2

# Another process may have finished the job while this one waited for the lock.
cmp -s "$file" "$prefix/environment.yml" && exit 0

# conda's own installer is also on PyPI. It needs only a Python with pip or venv.
create_with_rattler() {
  local python=${TARRY_DEV_PYTHON:-python3} scratch=$prefix.rattler
  rm -rf "$scratch"
  if "$python" -m venv "$scratch/venv" >/dev/null 2>&1; then
    python=$scratch/venv/bin/python
  elif ! "$python" -m pip --version >/dev/null 2>&1; then
    echo "dev: tarry's toolchain comes from conda-forge; install micromamba, mamba or conda, or Python with pip" >&2
    exit 1
  fi
  "$python" -m pip install --quiet --only-binary=:all: --target "$scratch/lib" py-rattler==0.30.0 PyYAML
  PYTHONPATH=$scratch/lib "$python" "$(dirname "$0")/create_with_rattler.py" "$file" "$prefix"
  rm -rf "$scratch"
}

echo "dev: creating the environment in $prefix (about 10 GB)"
rm -rf "$prefix"
# A copy, since these tools write pip's requirements beside the file.
cp "$file" "$prefix.yml"
tool=$(command -v micromamba mamba conda | head -n 1) || true
if [ -n "$tool" ]; then
  "$tool" env create --yes --quiet --prefix "$prefix" --file "$prefix.yml"
else
  create_with_rattler
fi
sed -n 's/^# pip --no-deps: //p' "$file" | xargs -r "$prefix/bin/python" -m pip install --quiet --no-deps
for package in $(sed -n 's/^# pip source: //p' "$file"); do
  sources=$prefix/src/${package%==*}
  "$prefix/bin/python" -m pip download --quiet --no-deps --no-binary "${package%==*}" --dest "$sources" "$package"
  tar -xf "$sources"/*.tar.gz --strip-components=1 -C "$sources"
done
CONDA_PREFIX=$prefix "$prefix/bin/python" "$(dirname "$0")/notices.py"
mv "$prefix.yml" "$prefix/environment.yml"
