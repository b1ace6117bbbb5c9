# promtool test rules alerts.test.yml
#
# These cases check when the rules begin and end. tests/suite/alerts.rs feeds them the metrics of real runtimes.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: only a target that was a pinlane is down
    interval: 1m
    input_series:
      - {series: 'up{job="j", instance="consumer"}', values: 1x5 0x60}
      - {series: 'pinlane_build_info{job="j", instance="consumer", version="1"}', values: 1x5 stale}
      - {series: 'up{job="j", instance="database"}', values: 0x65}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, instance) (ALERTS{alertstate="firing"})', eval_time: 7m}
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="PinlaneDown", instance="consumer"}', value: 1}

  - name: a state fires once it has lasted, and not after it has ended
    interval: 1m
    input_series:
      - {series: 'pinlane_live{instance="a"}', values: 0x20 1x10}
      - {series: 'pinlane_ready{instance="a"}', values: 0x20 1x10}
      - {series: 'pinlane_unassigned_partitions{instance="a"}', values: 2x20 0x10}
      - {series: 'pinlane_problems_by_kind{instance="a", kind="corrupt_batch"}', values: _ 1x19 stale}
      - {series: 'pinlane_problems_by_kind{instance="a", kind="unreachable"}', values: 1x20 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 0m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="PinlaneNotLive", instance="a"}', value: 1}
          - {labels: '{alertname="PinlaneNotReady", instance="a"}', value: 1}
          - {labels: '{alertname="PinlaneUnassignedPartitions", instance="a"}', value: 1}
          - {labels: '{alertname="PinlaneCorruptBatch", instance="a"}', value: 1}
          - {labels: '{alertname="PinlaneProblem", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 22m}

  - name: a topic that is behind is one alert, however many partitions it has
    interval: 1m
    input_series:
      - {series: 'pinlane_partition_lag_seconds{instance="a", topic="orders", partition="0"}', values: 0+60x20}
      - {series: 'pinlane_partition_lag_seconds{instance="a", topic="orders", partition="1"}', values: 0+40x20}
      - {series: 'pinlane_partition_lag_seconds{instance="a", topic="replayed", partition="0"}', values: 900x3 0x17}
    alert_rule_test:
      - {alertname: PinlaneBehind, eval_time: 3m}
      - alertname: PinlaneBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, topic: orders}
            exp_annotations:
              summary: "a is 15m 0s behind on orders. `pinlane top` shows what each partition waits for."

  - name: a counter fires when it rises, even before the first scrape, and then falls silent
    interval: 1m
    input_series:
      - {series: 'pinlane_gaps_total{instance="later"}', values: 0x20 1x30}
      - {series: 'pinlane_truncations_total{instance="later"}', values: 0x20 1x30}
      - {series: 'pinlane_dead_letters_total{instance="later"}', values: 0x20 1x30}
      - {series: 'pinlane_log_lines_dropped_total{instance="later"}', values: 0x20 1x30}
      - {series: 'pinlane_gaps_total{instance="at-start"}', values: _x20 1x30}
      - {series: 'pinlane_truncations_total{instance="at-start"}', values: _x20 1x30}
      - {series: 'pinlane_dead_letters_total{instance="at-start"}', values: _x20 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 19m}
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="PinlaneRecordsLost", instance="later"}', value: 1}
          - {labels: '{alertname="PinlaneLogTruncated", instance="later"}', value: 1}
          - {labels: '{alertname="PinlaneDeadLetters", instance="later"}', value: 1}
          - {labels: '{alertname="PinlaneLogLinesDropped", instance="later"}', value: 1}
          - {labels: '{alertname="PinlaneRecordsLost", instance="at-start"}', value: 1}
          - {labels: '{alertname="PinlaneLogTruncated", instance="at-start"}', value: 1}
          - {labels: '{alertname="PinlaneDeadLetters", instance="at-start"}', value: 1}
      - {expr: *firing, eval_time: 45m}

  - name: a rolling restart is no rebalance storm
    interval: 1m
    input_series:
      - {series: 'pinlane_rebalances_total{instance="deploy"}', values: 0+4x5 20x25}
      - {series: 'pinlane_rebalances_total{instance="storm"}', values: 0+2x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="PinlaneRebalancing", instance="storm"}', value: 1}
