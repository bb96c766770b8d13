# GROMACS as Debian ships it. All that makes it elastic is in job.yaml.
ARG BASE=debian:bookworm-slim

FROM ${BASE}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        gromacs openmpi-bin openssh-client openssh-server \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
