#!/usr/bin/env bash
# Usage: make_wheel.sh VENV BUILD_DIR OUT_DIR
# The wheel is for VENV's Python, and carries every library that it needs but glibc's and g++'s.
set -euo pipefail
PATH=$(realpath "$1")/bin:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

pip wheel --quiet --disable-pip-version-check --no-deps --no-build-isolation \
  --config-settings=build-dir="$(realpath -m "$2")" --wheel-dir "$work" "$(dirname "$0")/.."
wheel unpack --dest "$work/open" "$work"/*.whl >/dev/null
package=$(echo "$work"/open/*/easgd)
mkdir "$package/licenses" "$work/whole"
ldd "$package"/bin/* "$package"/lib/* | awk '$2 == "=>" { print $3 }' | sort -u |
  grep -Ev '/lib(easgd|c|m|resolv|gcc_s|stdc\+\+)\.so' | xargs -n 1 basename |
  while read -r library; do dpkg --search "*/$library" | cut -d: -f1; done | sort -u |
  while read -r name; do cp "/usr/share/doc/$name/copyright" "$package/licenses/$name"; done
cp /usr/share/doc/libjs-d3/copyright "$package/licenses/d3"
wheel pack --dest-dir "$work/whole" "$work"/open/* >/dev/null
auditwheel repair --wheel-dir "$3" "$work"/whole/*.whl 2>&1 | tail -n 1
