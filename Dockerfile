# Docker sets it. Podman 4 needs it declared here, and given with --build-arg.
ARG TARGETARCH

FROM python:3.11.14-slim-bookworm AS slim

# numba keys its cache by CPU, so kernels are compiled for a family and not for the machine that
# builds the image. x86-64-v3 has AVX2; x86-64-v4 has AVX-512.
FROM slim AS base-amd64
ARG X86_CPU=x86-64-v3
ENV NUMBA_CPU_NAME=${X86_CPU}

FROM slim AS base-arm64
ENV NUMBA_CPU_NAME=generic

FROM base-${TARGETARCH} AS base
ENV NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/opt/headrace/kernels \
    PATH=/opt/headrace/bin:${PATH} \
    PYTHONUNBUFFERED=1

FROM base AS build
# `headrace compile` runs the real code against a Redis of its own.
RUN apt-get update && apt-get install --yes --no-install-recommends binutils redis-server
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PYTHON=/opt/headrace/bin/python UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml ./
COPY infra/image ./infra/image
# Extras of pyproject.toml, with commas between them.
ARG EXTRAS=""
RUN python -m venv --without-pip /opt/headrace \
    && uv pip install --requirements pyproject.toml ${EXTRAS:+--extra $EXTRAS} --require-hashes \
        --constraints infra/image/constraints.txt --excludes infra/image/excludes.txt \
    && cd /opt/headrace/lib/python*/site-packages \
    && find numba scipy -name tests -prune -exec rm -r {} + \
    && find llvmlite uvloop ./*polars* -name "*.so" -exec strip {} +
COPY . .
RUN uv pip install --no-deps . && headrace compile

FROM base
RUN useradd --uid 10001 --user-group headrace \
    && install --directory --owner headrace --group headrace /var/lib/headrace
COPY --from=build /opt/headrace /opt/headrace
USER 10001:10001
EXPOSE 8000 9464
ENTRYPOINT ["headrace"]
CMD ["--help"]
