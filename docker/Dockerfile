# Build from the repository's root. docs/clusters.md gives the commands for each variant.
ARG BASE=python:3.12.11-slim-bookworm
# "with" adds FSL FAST, whose licence is for non-commercial use.
ARG FSL=without

FROM mambaorg/micromamba:2.3.2 AS fsl-with
USER root
# The address of FSL's public conda channel, from FSL's installation guide.
ARG FSL_CHANNEL
RUN micromamba create --yes --prefix /opt/fsl --channel "${FSL_CHANNEL:?}" --channel conda-forge fsl-fast4=2111.3 \
    && mkdir -p /opt/fsl/commands && ln -s ../bin/fast /opt/fsl/commands/fast

FROM ${BASE} AS fsl-without
RUN mkdir /opt/fsl

FROM fsl-${FSL} AS fsl

FROM ${BASE}
# "cuda12" or "cuda13" adds CuPy with its CUDA libraries; the host needs only a driver.
ARG CUDA=
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists
COPY . /src
RUN python3.12 -m venv /opt/sparsebrain \
    && /opt/sparsebrain/bin/pip install --no-cache-dir --constraint /src/docker/constraints.txt "/src${CUDA:+[$CUDA]}" \
    && rm -r /src
COPY --from=fsl /opt/fsl /opt/fsl
ENV PATH=/opt/sparsebrain/bin:/opt/fsl/commands:$PATH FSLDIR=/opt/fsl FSLOUTPUTTYPE=NIFTI PYTHONNOUSERSITE=1
ENTRYPOINT ["/opt/sparsebrain/bin/sparsebrain"]
