FROM python:3.11-slim AS build
WORKDIR /src
RUN python -m venv /opt/cardledger
# The pinned dependencies come first, so that a change to the code reuses their layer.
COPY requirements.txt ./
RUN /opt/cardledger/bin/pip install --no-cache-dir --no-deps --only-binary=:all: --requirement requirements.txt
COPY pyproject.toml README.md ./
COPY extender extender
RUN /opt/cardledger/bin/pip install --no-cache-dir --no-deps . && /opt/cardledger/bin/pip check

FROM python:3.11-slim
COPY --from=build /opt/cardledger /opt/cardledger
ENV PATH=/opt/cardledger/bin:$PATH PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["cardledger"]
CMD ["serve"]
