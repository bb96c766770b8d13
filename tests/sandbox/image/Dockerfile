ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends openssh-server \
    && rm -rf /var/lib/apt/lists/*
RUN mkdir -p /run/sshd /root/.ssh && ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519 \
    && cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys
ARG EDITION=first
RUN echo "$EDITION" >/edition
# A layer that removes files and directories of lower ones, and replaces a directory.
RUN mkdir -p /usr/share/doc/gone/deep /replaced/inner /lower/inner \
    && touch /usr/share/doc/gone/deep/file /replaced/inner/old /lower/inner/file
RUN rm -rf /usr/share/doc/* /replaced && mkdir -p /replaced/inner && touch /replaced/inner/new
