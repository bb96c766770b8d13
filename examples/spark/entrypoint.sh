#!/bin/bash
# Spark starts its pods with the argument `driver` or `executor`, and describes each in variables.
set -eu

case $1 in
driver)
    exec spark-submit --deploy-mode client \
        --conf "spark.driver.bindAddress=$SPARK_DRIVER_BIND_ADDRESS" "${@:2}"
    ;;
executor)
    options=()
    for ((index = 0; ; index++)); do
        variable=SPARK_JAVA_OPT_$index
        [ -v "$variable" ] || break
        options+=("${!variable}")
    done
    exec java "${options[@]}" "-Xmx$SPARK_EXECUTOR_MEMORY" \
        -classpath "${SPARK_CONF_DIR:-}:$SPARK_HOME/jars/*" \
        org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
        --app-id "$SPARK_APPLICATION_ID" \
        --driver-url "$SPARK_DRIVER_URL" \
        --executor-id "$SPARK_EXECUTOR_ID" \
        --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID" \
        --cores "$SPARK_EXECUTOR_CORES" \
        --hostname "$SPARK_EXECUTOR_POD_IP" \
        --podName "$SPARK_EXECUTOR_POD_NAME"
    ;;
*) exec "$@" ;;
esac
