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
      - alert: CobaltlikeDeploysFailing
        expr: increase(cobaltlike_deploy_failures_total[1h]) > 5
        labels: {severity: warning}
        annotations:
          summary: "Deploys in pool {{ $labels.pool }} keep failing at the step {{ $labels.step }}."
      - alert: CobaltlikeDeployStepSlow
        expr: >
          (rate(cobaltlike_deploy_step_seconds_sum[1h]) / rate(cobaltlike_deploy_step_seconds_count[1h])
          > 60) > 3 * (rate(cobaltlike_deploy_step_seconds_sum[1d] offset 1h)
          / rate(cobaltlike_deploy_step_seconds_count[1d] offset 1h))
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The step {{ $labels.step }} takes three times as long as usual in pool {{ $labels.pool }}."
      - alert: CobaltlikeImageFailing
        expr: cobaltlike_image_failing == 1
        labels: {severity: warning}
        annotations:
          summary: "Image {{ $labels.image }} has failed on healthy nodes of pool {{ $labels.pool }}."
      - alert: CobaltlikeConsolesFailing
        expr: cobaltlike_consoles{state="failing"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} consoles are not recorded; cobaltlike status names them."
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
      - alert: CobaltlikeJobsFailingToStart
        expr: increase(cobaltlike_jobs_ended_total{outcome="failed-to-start"}[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: Jobs keep failing before their scripts start; cobaltlike history says why.
      - alert: CobaltlikeMostJobsFailing
        expr: >
          (sum by (instance) (increase(cobaltlike_jobs_ended_total{outcome="failed"}[1h])) > 20)
          > 4 * sum by (instance) (increase(cobaltlike_jobs_ended_total{outcome="completed"}[1h]))
        labels: {severity: info}
        annotations:
          summary: More than four scripts in five have failed in the last hour.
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
