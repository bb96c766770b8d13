ARG BASE=debian:bookworm-slim

FROM ${BASE} AS charm
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        autoconf automake cmake g++ make
# The source of Charm++ 6.10, which scripts/fetch-charm.sh puts in this directory. For any other
# version, see own-charm.Dockerfile.
ARG CHARM_SOURCE=charm.tar.gz
ARG CHARM_TARGET=netlrts-linux-x86_64
COPY ${CHARM_SOURCE} /src/charm.tar.gz
RUN mkdir /src/charm /opt/charm && cd /src/charm \
    && tar -xf ../charm.tar.gz --strip-components=1 --no-same-owner \
    && ./build charm++ "${CHARM_TARGET}" --enable-shrinkexpand --with-production -j"$(nproc)" \
    && cp -RL LICENSE bin include lib /opt/charm/ \
    && rm -rf /src/charm

FROM charm AS build
COPY jacobi.ci jacobi.cpp /src/
RUN cd /src && /opt/charm/bin/charmc jacobi.ci \
    && /opt/charm/bin/charmc -O2 -language charm++ -module CommonLBs -o jacobi jacobi.cpp

FROM ${BASE}
# Without PAM, sshd refuses an account whose password is locked ("!"), even with a key.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        openssh-client openssh-server \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && useradd --uid 1000 --create-home --shell /bin/bash --password '*' mpiuser \
    && mkdir -p /run/sshd
COPY --from=charm /opt/charm /opt/charm
COPY --from=build /src/jacobi /app/
ENV PATH=/opt/charm/bin:$PATH
