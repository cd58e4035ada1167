#!/bin/bash
# Usage: filecheck.sh TARRY_OPT FILECHECK FILE...
# Runs the `// RUN:` lines of each file, with `%s` standing for the file.
set -euo pipefail

PATH="$PWD/$(dirname "$1"):$PWD/$(dirname "$2"):$PATH"
shift 2

status=0
for file in "$@"; do
  mapfile -t commands < <(sed -n 's|^// RUN: *||p' "$file")
  if ((${#commands[@]} == 0)); then
    echo "$file has no RUN line"
    status=1
  fi
  for command in "${commands[@]}"; do
    command="${command//%s/$file}"
    if ! bash -o pipefail -c "$command"; then
      echo "Failed: $command"
      status=1
    fi
  done
done
exit "$status"
