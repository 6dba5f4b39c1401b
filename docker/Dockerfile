# Build from the repository's root. docs/clusters.md gives the commands for each variant.
ARG BASE=python:3.14.8-slim-bookworm

FROM ${BASE} AS app
# "cuda12" or "cuda13" adds CuPy with its CUDA libraries; the host needs only a driver.
ARG CUDA=
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists
COPY . /src
RUN python3.14 -m venv /opt/sparsebrain \
    && /opt/sparsebrain/bin/pip install --no-cache-dir --constraint /src/docker/constraints.txt "/src${CUDA:+[$CUDA]}" \
    && rm -r /src
ENV PATH=/opt/sparsebrain/bin:$PATH PYTHONNOUSERSITE=1
ENTRYPOINT ["/opt/sparsebrain/bin/sparsebrain"]

# FSL's licence is for non-commercial use, so FAST comes only with --target with-fsl.
FROM mambaorg/micromamba:2.3.2 AS fast
USER root
# The address of FSL's public conda channel, from FSL's installation guide.
ARG FSL_CHANNEL=
RUN micromamba create --yes --prefix /opt/fsl --channel "${FSL_CHANNEL:?}" --channel conda-forge \
    fsl-fast4=2111.3 fsl-flirt

FROM app AS with-fsl
COPY --from=fast /opt/fsl /opt/fsl
ENV PATH=$PATH:/opt/fsl/bin FSLDIR=/opt/fsl FSLOUTPUTTYPE=NIFTI

FROM app
