# Spark from the Python package, which has spark-submit and the Kubernetes backend.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

FROM python AS packages
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-pip \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
# Spark Connect's shell and RocksDB are a quarter of the package, and the example uses neither.
RUN pip install --no-cache-dir --no-compile --no-deps --target /opt/packages pyspark==4.3.0 \
    && cd /opt/packages/pyspark \
    && rm -r jars/connect-repl jars/rocksdbjni-*

FROM python
RUN mkdir -p /usr/share/man/man1 \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && useradd --uid 1000 --create-home spark
COPY --from=packages /opt/packages/pyspark /opt/spark
COPY --chmod=755 entrypoint.sh decommission.sh ring.py /app/
ENV SPARK_HOME=/opt/spark PATH=/opt/spark/bin:$PATH
USER 1000
WORKDIR /home/spark
ENTRYPOINT ["/app/entrypoint.sh"]
