# The operator. Build it from the repository's root. BASE is any image with Python 3.11.
ARG BASE=python:3.11.13-slim-bookworm
FROM ${BASE}

ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_CERT
COPY operator/requirements.lock /opt/finetune/
RUN python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir --timeout 180 -r /opt/finetune/requirements.lock

COPY crds/finetune_api /opt/finetune/finetune_api
COPY operator/finetune_operator /opt/finetune/finetune_operator
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/opt/finetune PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["python", "-m", "finetune_operator.controller.main"]
