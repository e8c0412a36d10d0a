# Alert rules for Prometheus. Name this file under rule_files, and call the scrape job cobaltlike.
groups:
  - name: cobaltlike
    rules:
      - alert: CobaltlikeDashboardDown
        expr: up{job="cobaltlike"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The dashboard does not answer, so no other alert can fire.
      - alert: CobaltlikeDaemonDown
        expr: cobaltlike_daemon_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.daemon }} is down; see journalctl -u cobaltlike-{{ $labels.daemon }}."
      - alert: CobaltlikeDaemonRestarting
        expr: changes(cobaltlike_daemon_start_time_seconds[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.daemon }} has started {{ $value }} times in 15 minutes."
      - alert: CobaltlikePeriodicMethodStuck
        expr: >
          time() - cobaltlike_periodic_last_success_timestamp_seconds
          > 2 * cobaltlike_periodic_period_seconds + 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.method }} of {{ $labels.daemon }} has not succeeded lately."
      - alert: CobaltlikeCallsSlow
        expr: >
          histogram_quantile(0.95,
            sum by (instance, daemon, le) (rate(cobaltlike_rpc_duration_seconds_bucket[10m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One call in 20 to {{ $labels.daemon }} takes more than 2.5 s."
      - alert: CobaltlikeOutage
        expr: cobaltlike_outages > 0
        labels: {severity: critical}
        annotations:
          summary: "Jobs wait for an outage ({{ $labels.kind }}); cobaltlike status names the cause."

      - alert: CobaltlikeNodesQuarantined
        expr: cobaltlike_nodes{state="quarantined"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has {{ $value }} quarantined nodes; nodelist says why."
      - alert: CobaltlikePowerControllerFailing
        expr: increase(cobaltlike_power_failures_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "The power controller {{ $labels.controller }} keeps failing."
      - alert: CobaltlikeSchedulingDisabled
        expr: cobaltlike_scheduling_enabled == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No job starts until an admin runs schedctl --start.
      - alert: CobaltlikeLongWait
        expr: cobaltlike_longest_wait_seconds > 2 * 86400
        labels: {severity: info}
        annotations:
          summary: "A job in queue {{ $labels.queue }} has waited {{ $value | humanizeDuration }}."
      - alert: CobaltlikeLeaseNotReleased
        expr: cobaltlike_leases{state="releasing"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.provider }} has had leases to take back for 30 minutes."
