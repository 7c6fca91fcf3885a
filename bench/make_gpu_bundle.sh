#!/usr/bin/env bash
# Usage: make_gpu_bundle.sh BUILD_DIR OUT_DIR
# Makes a folder that runs on a GPU host with PyTorch and no development packages. It leaves out
# glibc and libstdc++, which the host has, and NVIDIA's libraries, which PyTorch's packages bring.
set -euo pipefail
build=$1
out=$2
source_dir=$(dirname "$0")/..

if [[ ! -e $build/lib/libeasgd_cuda.so ]]; then
  echo "The CUDA module was not built; it needs nvcc, cuDNN and NCCL." >&2
  exit 1
fi
rm -rf "$out"
mkdir -p "$out"/{bin,lib,configs}
for program in easgd easgd-ps easgd-worker easgd-tests; do
  strip -o "$out/bin/$program" "$build/bin/$program"
done
strip -o "$out/lib/libeasgd_cuda.so" "$build/lib/libeasgd_cuda.so"
ldd "$build"/bin/easgd{,-ps,-tests} | awk '$2 == "=>" { print $3 }' | sort -u |
  grep -Ev '/lib(c|m|dl|rt|resolv|pthread|gcc_s|stdc\+\+)\.so' | xargs cp -L -t "$out/lib"
strip "$out"/lib/libeasgd.so*
cp "$source_dir"/configs/fashion_{mlp,cnn}.yaml "$out/configs"
cp "$source_dir/bench/torch_step.py" "$out"
install "$source_dir/bench/gpu_check.py" "$out/check"

kib=$(du -sk "$out" | cut -f1)  # In MiB, du would round 59.1 up to the limit.
echo "$out holds $((kib / 1024)).$((kib % 1024 * 10 / 1024)) MiB. Copy it to the GPU host, and run ./check there."
((kib < 60 * 1024)) || { echo "That is over the limit of 60 MiB." >&2 && exit 1; }
