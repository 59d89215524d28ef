# One image for CPU hosts, GPU hosts and Ray nodes: torch brings its own CUDA libraries, and the host only a driver.
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=cluster,evaluate,onnx,s3
# pesq is compiled.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
# funasr requires kaldiio, which noisemill never imports and whose licence forbids passing it on.
RUN python -m venv /opt/noisemill \
    && /opt/noisemill/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]" \
    && /opt/noisemill/bin/pip uninstall --yes kaldiio

FROM python:3.11-slim-bookworm
# KubeRay's probes call wget, and torch.compile calls a compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 noisemill \
    && install --directory --owner noisemill /data \
    && chmod 1777 /home/noisemill
COPY --from=build /opt/noisemill /opt/noisemill
# With HOME and USER set, `--user` can be any id. GKE mounts the driver under /usr/local/nvidia.
ENV PATH=/opt/noisemill/bin:$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    HOME=/home/noisemill \
    USER=noisemill \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    ORT_DISABLE_TELEMETRY=1 \
    RAY_USAGE_STATS_ENABLED=0
USER 1000
WORKDIR /data
# No entry point, so that the command can as well be `ray start`.
CMD ["noisemill", "--help"]
