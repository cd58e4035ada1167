#!/usr/bin/env bash
# Usage: create_environment.sh ENVIRONMENT_FILE PREFIX
set -euo pipefail
file=$1 prefix=$2

# Another process may have finished the job while this one waited for the lock.
cmp -s "$file" "$prefix/environment.yml" && exit 0

tool=$(command -v micromamba mamba conda | head -n 1) || true
if [ -z "$tool" ]; then
  echo "dev: install micromamba, mamba or conda first; tarry's toolchain comes from conda-forge" >&2
  exit 1
fi

echo "dev: creating the environment in $prefix (about 10 GB)"
rm -rf "$prefix"
# A copy, since these tools write pip's requirements beside the file.
cp "$file" "$prefix.yml"
"$tool" env create --yes --quiet --prefix "$prefix" --file "$prefix.yml"
sed -n 's/^# pip --no-deps: //p' "$file" | xargs -r "$prefix/bin/python" -m pip install --quiet --no-deps
mv "$prefix.yml" "$prefix/environment.yml"
