#!/usr/bin/env bash
# Usage: make_deb.sh BUILD_DIR OUT_DIR
set -euo pipefail
build=$(realpath "$1")
mkdir -p "$2"
out=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
umask 022

root=debian/easgd
cmake --install "$build" --prefix "$work/$root/usr" --strip >/dev/null
mv "$root/usr/share/doc/easgd/LICENSE" "$root/usr/share/doc/easgd/copyright"
version=$("$root/usr/bin/easgd" --version | cut -d' ' -f2)
mkdir "$root/DEBIAN"
echo "libeasgd 0 easgd (>= $version)" >"$root/DEBIAN/shlibs"
echo "activate-noawait ldconfig" >"$root/DEBIAN/triggers"
printf 'Source: easgd\n\nPackage: easgd\nArchitecture: any\n' >debian/control
# The CUDA module is loaded only where there is a GPU, so its libraries are not required.
depends=$(dpkg-shlibdeps -O -xeasgd --warnings=0 "$root"/usr/bin/* \
  "$root"/usr/lib/libeasgd{.so.0,_http.so})

cat >"$root/DEBIAN/control" <<CONTROL
Package: easgd
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The easgd project
Section: science
Priority: optional
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: ${depends#shlibs:Depends=}
Recommends: ca-certificates
Suggests: dataset-fashion-mnist
Description: elastic-averaging SGD over sharded parameter servers
 The programs easgd, easgd-ps and easgd-worker, the C++ library with its
 headers and CMake package, and example configs.
CONTROL
dpkg-deb --root-owner-group --build "$root" "$out"
