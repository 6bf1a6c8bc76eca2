# docs/monitoring.md says what to do about each. A run keeps its label across retries; each attempt is a new `process`.
groups:
  - name: pccore
    rules:
      - alert: PccoreStalled
        # Both times are the driver's own, so clocks need not agree.
        expr: >
          max by (run) (ray_pccore_heartbeat_timestamp_seconds - ray_pccore_last_progress_timestamp_seconds) > 1800
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run }} is alive, but has not advanced for 30 minutes."
          action: Read the job's log. If it hangs, stop the job and submit the same command, without any --force.

      - alert: PccoreVanished
        # A silent driver's gauges are dropped, so this looks back for the run's latest process.
        expr: >
          time() - topk by (run) (1, max by (run, process) (max_over_time(ray_pccore_heartbeat_timestamp_seconds[12h]))) > 120
          unless on (run, process) max_over_time(ray_pccore_ended_total[12h])
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} has stopped reporting, and did not finish."
          action: See `pccore job status`. If the job failed or is frozen, stop it and submit the same command, without any --force.

      - alert: PccoreRecoveringInALoop
        # Workers that were made up for, and drivers that were started again.
        expr: >
          sum by (run) (max_over_time(ray_pccore_recoveries[30m]) - min_over_time(ray_pccore_recoveries[30m]) + 1) - 1 >= 5
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run }} has recovered 5 times or more in 30 minutes."
          action: See the cause in `pccore status`. Give the workers more memory, or steadier machines.
