# One image for the Flex Template's launcher and the workers. From the repository's root:
#   docker build -f deploy/dataflow/Dockerfile -t IMAGE .
ARG BEAM_VERSION=2.79.0

FROM gcr.io/dataflow-templates-base/python311-template-launcher-base AS launcher

FROM apache/beam_python3.11_sdk:${BEAM_VERSION}
ARG BEAM_VERSION
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

COPY setup.py pyproject.toml README.md LICENSE /src/
COPY schemas /src/schemas
COPY inference /src/inference
COPY transforms /src/transforms
COPY pipeline /src/pipeline
RUN pip install --no-cache-dir "/src[gcp,kafka]" "apache-beam==${BEAM_VERSION}"

COPY deploy/dataflow/launch.py /template/launch.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launch.py
