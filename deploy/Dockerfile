# From the project's folder: docker build --file deploy/Dockerfile --tag knndist .
FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/knndist UV_PYTHON_DOWNLOADS=never
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-cache --no-default-groups --extra s3 --no-install-project
COPY README.md ./
COPY knndist knndist
RUN uv sync --locked --no-cache --no-default-groups --extra s3 --no-editable

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --no-create-home --home-dir /tmp knndist
COPY --from=build /opt/knndist /opt/knndist
# Kernels are compiled for the CPU that runs them, into the one folder that has to be writable.
ENV PATH=/opt/knndist/bin:$PATH NUMBA_CACHE_DIR=/tmp/kernels
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["knndist"]
CMD ["--help"]
