# Ray's core, without the dashboard and without Java.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

FROM python AS packages
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-pip \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
RUN python3 -m venv --without-pip /opt/ray \
    && pip --python /opt/ray/bin/python3 install --no-cache-dir ray==2.61.0 \
    && rm -r /opt/ray/lib/python3*/site-packages/ray/jars

FROM python
# Even with usage statistics off, the head asks cloud metadata services where it runs unless it
# finds this file, and it reports that the statistics are off unless the report has no address.
RUN useradd --uid 1000 --create-home ray && echo '{}' >/home/ray/ray_bootstrap_config.yaml
ENV HOME=/home/ray RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=""
COPY --from=packages /opt/ray /opt/ray
COPY --chmod=755 ring.py /app/
ENV PATH=/opt/ray/bin:$PATH PYTHONUNBUFFERED=1
USER 1000
