# From the root of a clone:  docker build --file cluster/Dockerfile --tag example.com/pccore:0.1.0 .
# torch brings its own CUDA libraries and Triton. The host needs NVIDIA's driver and container toolkit.
FROM python:3.14-slim-trixie

# gcc builds Triton's launchers and scikit-allel. Ray's launcher uses rsync and ssh, and KubeRay's probes wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 pccore \
    && echo 'PATH=/home/pccore/venv/bin:$PATH' > /etc/profile.d/pccore.sh
USER 1000
WORKDIR /home/pccore

# Even with its statistics off, `ray start` sends one report. That goes to a closed port on loopback.
ENV HOME=/home/pccore \
    PATH=/home/pccore/venv/bin:$PATH \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9

COPY --chown=1000 pyproject.toml constraints.txt README.md LICENSE source/
COPY --chown=1000 pccore source/pccore
COPY --chown=1000 pipelines source/pipelines

# Ray asks the cloud's metadata addresses unless its home has ray_bootstrap_config.yaml.
RUN python -m venv venv \
    && venv/bin/pip install --no-cache-dir --constraint source/constraints.txt "./source[genomes,language,s3]" \
    && rm -r source \
    && venv/bin/python -m pccore.learning.warmup \
    && echo '{}' > ray_bootstrap_config.yaml

CMD ["pccore", "--help"]
