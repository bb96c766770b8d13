# One image for Dask's scheduler, its workers and its operator.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

FROM python AS packages
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-pip \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
RUN python3 -m venv --without-pip /opt/dask \
    && pip --python /opt/dask/bin/python3 install --no-cache-dir \
        dask==2026.11.0 distributed==2026.11.0 dask-kubernetes==2026.3.0 kopf==1.45.2 kr8s==0.20.15

FROM python
RUN useradd --uid 1000 --create-home dask
COPY --from=packages /opt/dask /opt/dask
COPY --chmod=755 retire.py ring.py /app/
ENV PATH=/opt/dask/bin:$PATH PYTHONUNBUFFERED=1
USER 1000
# The operator's chart passes only arguments. The other pods name their own commands.
ENTRYPOINT ["kopf", "run", "-m", "dask_kubernetes.operator.controller"]
