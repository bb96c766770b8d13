# The same example with your own Charm++. CHARM_IMAGE is a Debian or Ubuntu image that has a netlrts
# build with --enable-shrinkexpand in /opt/charm.
ARG CHARM_IMAGE

FROM ${CHARM_IMAGE}
USER 0
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        g++ openssh-client openssh-server zlib1g-dev \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
ENV PATH=/opt/charm/bin:$PATH
COPY jacobi.ci jacobi.cpp /app/
RUN cd /app && charmc jacobi.ci && charmc -O2 -language charm++ -module CommonLBs -o jacobi jacobi.cpp
