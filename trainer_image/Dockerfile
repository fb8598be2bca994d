# The trainer. VARIANT is cpu, cuda (CUDA 13) or cuda12. Build it from the repository's root.
# BASE is any Debian image with Python 3.11.
ARG BASE=python:3.11.13-slim-bookworm
FROM ${BASE}
ARG VARIANT=cpu

# CUDA itself comes with torch's wheels, but Triton compiles a launcher for each kernel when it first runs, and
# torch.compile writes C++ for what a layer computes on the host.
# NCCL falls back to TCP where it cannot load libibverbs and the card's provider.
# Debian keeps only a package's latest revision, so the pin is of the upstream version.
RUN [ "$VARIANT" = cpu ] || { \
      . /etc/os-release; [ "$VERSION_CODENAME" != bookworm ] || rdma='=44.0-*'; \
      apt-get update && apt-get install -y --no-install-recommends g++ python3-dev \
        "libibverbs1$rdma" "ibverbs-providers$rdma" "ibverbs-utils$rdma" && rm -rf /var/lib/apt/lists/*; \
    }

ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_CERT
# torch has a layer of its own, which outlives a change to the locks. scripts/lock.sh reads its version here.
ARG TORCH_VERSION=2.13.0
ARG TORCHVISION_VERSION=0.28.0
# PyTorch's index of wheels, below which cpu/ and cu126/ lie. PyPI has only the build for CUDA 13.
ARG TORCH_INDEX
# If set, the cpu variant may take that build too, which runs on a CPU but brings gigabytes of CUDA along.
ARG ANY_TORCH
RUN case "$VARIANT" in \
      cpu) build=cpu ;; cuda) build= ;; cuda12) build=cu126 ;; \
      *) echo "VARIANT is $VARIANT; name cpu, cuda or cuda12." >&2; exit 1 ;; \
    esac \
 && torch="torch===$TORCH_VERSION${build:++$build}" vision="torchvision===$TORCHVISION_VERSION${build:++$build}" \
 && if [ "$VARIANT" = cpu ] && [ -n "$ANY_TORCH" ]; then \
      torch="torch==$TORCH_VERSION" vision="torchvision==$TORCHVISION_VERSION"; \
    fi \
 && python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir --no-deps --timeout 180 \
      ${build:+${TORCH_INDEX:+--index-url "${TORCH_INDEX%/}/$build"}} "$vision" "$torch" \
 || { echo "pip could not install $vision and $torch. Set TORCH_INDEX to PyTorch's index of wheels: see docs/start/install.md." >&2; exit 1; }

# cuda.lock pins what the build for CUDA 13 brings along. The one for CUDA 12 names its own libraries.
COPY trainer_image/cpu.lock trainer_image/cuda.lock trainer_image/kernels.lock trainer_image/fit-torchvision.sh /opt/finetune/
RUN if [ "$VARIANT" != cuda12 ]; then export PIP_CONSTRAINT=/opt/finetune/cuda.lock; fi \
 && /opt/venv/bin/pip install --no-cache-dir --timeout 180 -r /opt/finetune/cpu.lock \
 && if [ "$VARIANT" != cpu ]; then /opt/venv/bin/pip install --no-cache-dir -r /opt/finetune/kernels.lock; fi \
 && if [ -n "$ANY_TORCH" ]; then sh /opt/finetune/fit-torchvision.sh /opt/venv/bin/python; fi

# For an optimizer that is offloaded.
COPY trainer_image/build-cpu-adam.sh /opt/finetune/
RUN [ "$VARIANT" = cpu ] || [ "$(uname -m)" != x86_64 ] \
 || sh /opt/finetune/build-cpu-adam.sh /opt/venv/bin/python /opt/finetune/cpu-adam

# For output.exports and output.image, which run in the pods that have no device.
COPY trainer_image/finetune_trainer/export/programs.py /opt/finetune/
ENV FINETUNE_PROGRAMS=/opt/programs
RUN [ "$VARIANT" != cpu ] || { \
      . /etc/os-release; [ "$VERSION_CODENAME" != bookworm ] || busybox='=1:1.35.0-*'; \
      apt-get update && apt-get install -y --no-install-recommends "busybox-static$busybox" \
      && rm -rf /var/lib/apt/lists/* \
      && env ${PIP_CERT:+SSL_CERT_FILE=$PIP_CERT} /opt/venv/bin/python /opt/finetune/programs.py; \
    } && rm /opt/finetune/programs.py

COPY crds/finetune_api /opt/finetune/finetune_api
COPY trainer_image/finetune_trainer /opt/finetune/finetune_trainer
# A pod's root is read-only, so every process would compile these anew. Python's own image has no bytecode either.
RUN /opt/venv/bin/python -m compileall -q -x '/(tests?|site-packages)/' /opt/finetune \
      "$(/opt/venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
# GKE mounts the driver at /usr/local/nvidia and leaves it to the image to look there.
# transformers and TRL would download kernels from the Hub, and run them, unless told not to.
ENV PATH=/opt/venv/bin:$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility USE_HUB_KERNELS=0 PYTHONPATH=/opt/finetune PYTHONUTF8=1
USER 65532:65532
ENTRYPOINT ["python", "-m", "finetune_trainer.agent"]
