# For `promtool test rules`. A sample a minute; the clock starts at 0.
rule_files: [../../cluster/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: stalled
    interval: 1m
    input_series:
      - {series: 'ray_pccore_heartbeat_timestamp_seconds{run="stuck",process="a"}', values: 0+60x60}
      - {series: 'ray_pccore_last_progress_timestamp_seconds{run="stuck",process="a"}', values: 0+60x10 600x50}
      - {series: 'ray_pccore_heartbeat_timestamp_seconds{run="well",process="b"}', values: 0+60x60}
      - {series: 'ray_pccore_last_progress_timestamp_seconds{run="well",process="b"}', values: 0+60x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}
      - expr: count by (alertname, run) (ALERTS)
        eval_time: 41m
        exp_samples: [{labels: '{alertname="PccoreStalled",run="stuck"}', value: 1}]

  - name: vanished, unless it finished or was retried
    interval: 1m
    input_series:
      - {series: 'ray_pccore_heartbeat_timestamp_seconds{run="killed",process="a"}', values: 0+60x10 stale}
      - {series: 'ray_pccore_heartbeat_timestamp_seconds{run="finished",process="b"}', values: 0+60x10 stale}
      - {series: 'ray_pccore_ended_total{run="finished",process="b"}', values: _x10 1 stale}
      - {series: 'ray_pccore_heartbeat_timestamp_seconds{run="retried",process="c"}', values: 0+60x10 stale}
      - {series: 'ray_pccore_heartbeat_timestamp_seconds{run="retried",process="d"}', values: _x11 660+60x300}
      - {series: 'ray_pccore_heartbeat_timestamp_seconds{run="resumed, then killed",process="e"}', values: 0+60x3 stale}
      - {series: 'ray_pccore_ended_total{run="resumed, then killed",process="e"}', values: _x3 1x300}
      - {series: 'ray_pccore_heartbeat_timestamp_seconds{run="resumed, then killed",process="f"}', values: _x5 300+60x5 stale}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 12m, exp_samples: []}
      - expr: count by (alertname, run) (ALERTS)
        eval_time: 13m
        exp_samples: &vanished
          - {labels: '{alertname="PccoreVanished",run="killed"}', value: 1}
          - {labels: '{alertname="PccoreVanished",run="resumed, then killed"}', value: 1}
      - {expr: "count by (alertname, run) (ALERTS)", eval_time: 4h, exp_samples: *vanished}

  - name: recovering in a loop
    interval: 1m
    input_series:
      - {series: 'ray_pccore_recoveries{run="often",process="a"}', values: 0+1x5 5x60}
      - {series: 'ray_pccore_recoveries{run="seldom",process="b"}', values: 0x9 1x9 2x9 3x9 4x9 5x9 6x9}
      - {series: 'ray_pccore_recoveries{run="retried",process="c"}', values: 0 1 stale}
      - {series: 'ray_pccore_recoveries{run="retried",process="d"}', values: _x2 0 1 stale}
      - {series: 'ray_pccore_recoveries{run="retried",process="e"}', values: _x4 0 1x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m, exp_samples: []}
      - expr: count by (alertname, run) (ALERTS)
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PccoreRecoveringInALoop",run="often"}', value: 1}
          - {labels: '{alertname="PccoreRecoveringInALoop",run="retried"}', value: 1}
      - {expr: ALERTS, eval_time: 60m, exp_samples: []}
