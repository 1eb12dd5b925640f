# Alert rules for Warmlane. List this file under `rule_files`, or put its groups in a PrometheusRule.
groups:
  - name: warmlane
    rules:
      - alert: WarmlaneRefusesRequests
        expr: |
          sum by (job, model_name) (rate(llm_d_epp_request_error_total{error_code=~"ResourceExhausted|ServiceUnavailable"}[5m])) > 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Requests for {{ $labels.model_name }} get 429 or 503. The access log gives each one's cause.
      - alert: WarmlaneRequestsFail
        expr: |
          sum by (job) (rate(warmlane_requests_ended_total{outcome="engine_error"}[5m]))
            / sum by (job) (rate(warmlane_requests_ended_total[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Engines fail over 2% of the requests, after any retries.
      - alert: WarmlaneQueueIsSlow
        expr: |
          histogram_quantile(0.9, sum by (job, model_name, le) (rate(llm_d_epp_flow_control_request_queue_duration_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the queued requests for {{ $labels.model_name }} wait for over 10 s. It needs more pods.
      - alert: WarmlaneNeedsMorePods
        expr: |
          sum by (job, name) (warmlane_pods_needed) > 1.2 * max by (job, name) (sum by (job, instance, name) (llm_d_epp_ready_endpoints))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.name }} needs over a fifth more pods than it has.
      - alert: WarmlaneEndpointIsDemoted
        expr: warmlane_endpoint_demoted == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.endpoint_name }} keeps failing requests, and is passed over."
      - alert: WarmlaneEndpointHasNoMetrics
        expr: warmlane_endpoint_metrics_stale == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.endpoint_name }} cannot be scraped, so its load is partly unknown."
      - alert: WarmlaneReloadWasRefused
        expr: warmlane_profile_current == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A profile, endpoints file or file of keys was refused. The old one is in use, and a restart would fail.
      - alert: WarmlaneLostItsStore
        expr: warmlane_state_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: This replica cannot reach the shared state, and routes on what it alone knows.
      - alert: WarmlaneMissesAStage
        expr: rate(warmlane_disagg_stage_misses_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests find no prefill or encode pod, so the decode pods do that work.
      - alert: WarmlaneHearsNoKvEvents
        expr: warmlane_kv_endpoints{knowledge="silent"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some pods serve requests and publish no KV events.
      - alert: WarmlaneLosesAccessLogLines
        expr: rate(warmlane_access_log_lines_dropped_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The access log's disk is full or slow.
