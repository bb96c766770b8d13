groups:
  - name: malleo
    rules:
      - alert: MalleoHasNoLeader
        expr: absent(malleo_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Malleo operator leads. Running jobs go on, but none starts or rescales.
      - alert: MalleoRequestsFail
        expr: sum(rate(malleo_api_errors_total{cause=~"no_answer|server|throttled"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Malleo's requests to the API server keep failing.
      - alert: MalleoSetsObjectsAside
        expr: sum by (kind) (malleo_set_aside_objects) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Malleo cannot handle a {{ $labels.kind }}. See the Events with the reason SetAside.
      - alert: MalleoSeesMostNodesDown
        expr: malleo_node_outage == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Most nodes are not ready, so Malleo moves no job off them. Delete any that are dead.
      - alert: MalleoRescalesFail
        expr: sum(increase(malleo_rescale_seconds_count{outcome="Failed"}[30m])) > 2
        labels: {severity: warning}
        annotations:
          summary: Several rescales were called off. See the Events with the reason RescaleFailed.
      - alert: MalleoPlansSlowly
        expr: histogram_quantile(0.99, sum by (le) (rate(malleo_plan_seconds_bucket[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One plan in a hundred takes over a second.
      - alert: MalleoWorkNeverFits
        expr: sum(malleo_waiting_workloads{reason="NeverFits"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Some work would not fit even an empty cluster. `malleo top -A` names it.
      - alert: MalleoGPUIsUnhealthy
        expr: malleo_gpu_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The GPU {{ $labels.device }} takes no new shares.
