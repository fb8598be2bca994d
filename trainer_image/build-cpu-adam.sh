#!/bin/sh
# build-cpu-adam.sh PYTHON FOLDER [CAPABILITY...]: compiles DeepSpeed's CPU Adam into FOLDER/<capability>/cpu_adam.so.
# DeepSpeed's own build is for the processor that it runs on, and an image runs on others. A capability is torch's name.
set -eu
python=$1 folder=$2; shift 2
[ $# -gt 0 ] || set -- AVX2 AVX512
path() { "$python" -c "import sysconfig; print(sysconfig.get_path('$1'))"; }
torch=$(path purelib)/torch source=$(path purelib)/deepspeed/ops/csrc

for capability; do
  case $capability in
    AVX2) level=x86-64-v3 width=__AVX256__ ;;
    AVX512) level=x86-64-v4 width=__AVX512__ ;;
    *) echo "$capability is no capability that this builds for: name AVX2 or AVX512." >&2; exit 1 ;;
  esac
  mkdir -p "$folder/$capability"
  g++ -shared -fPIC -std=c++20 -O3 -fopenmp -march=$level -D$width -DTORCH_EXTENSION_NAME=cpu_adam \
    -I "$source/includes" -isystem "$torch/include" -isystem "$torch/include/torch/csrc/api/include" \
    -isystem "$(path include)" "$source/adam/cpu_adam.cpp" "$source/adam/cpu_adam_impl.cpp" \
    -L "$torch/lib" -lc10 -ltorch_cpu -ltorch -ltorch_python -o "$folder/$capability/cpu_adam.so"
done
