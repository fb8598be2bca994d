# The trainer, for CPUs (the default) or with --build-arg VARIANT=cuda for NVIDIA GPUs.
# Build it from the repository's root. BASE is any Debian image with Python 3.11.
ARG BASE=python:3.11.13-slim-bookworm
FROM ${BASE}
ARG VARIANT=cpu

# CUDA itself comes with torch's wheels, but Triton compiles a launcher for each kernel when it first runs.
RUN if [ "$VARIANT" = cuda ]; then \
      apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev python3-dev && rm -rf /var/lib/apt/lists/*; \
    fi

# pip takes torch's CPU build if one of these offers it. Otherwise it takes the CUDA build, which also runs on a CPU;
# the constraint pins what that one brings along.
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_CERT
COPY trainer_image/cpu.lock trainer_image/cuda.lock /opt/finetune/
RUN python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir --timeout 180 -r /opt/finetune/${VARIANT}.lock -c /opt/finetune/cuda.lock

COPY crds/finetune_api /opt/finetune/finetune_api
COPY trainer_image/finetune_trainer /opt/finetune/finetune_trainer
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/opt/finetune PYTHONUTF8=1 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
ENTRYPOINT ["python", "-m", "finetune_trainer.agent"]
