# Prometheus alert rules for pinlane. docs/how-to/alerts.md says how to load them and what to adjust.
#
# A problem is listed only once it has lasted for run.stall.ms, and each `for` comes on top of that.
groups:
  - name: pinlane
    rules:
      - alert: PinlaneDown
        expr: up == 0 and on (job, instance) last_over_time(pinlane_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. If it has exited, the end of its log says why."

      - alert: PinlaneNotLive
        expr: pinlane_live == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A thread of {{ $labels.instance }} is stuck or dead. Restart the process."

      - alert: PinlaneNotReady
        expr: pinlane_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not settled on its partitions. /readyz gives the reasons."

      - alert: PinlaneBehind
        expr: max without (partition) (pinlane_partition_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}.
            `pinlane top` shows what each partition waits for.

      - alert: PinlaneHandlerBlocked
        expr: pinlane_problems_by_kind{kind="handler_blocked"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A handler of {{ $labels.instance }} does not return. The process stops after max.poll.interval.ms."

      - alert: PinlaneRetrying
        expr: pinlane_problems_by_kind{kind="retrying"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps retrying a record or a flush. /status has the last error."

      - alert: PinlaneCommitHeld
        expr: pinlane_problems_by_kind{kind="commit_held"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An unfinished record holds back a commit of {{ $labels.instance }}. /status names its offset."

      - alert: PinlaneOpenTransaction
        expr: pinlane_problems_by_kind{kind="open_transaction"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An open transaction withholds records from {{ $labels.instance }}. Its producer must end it."

      - alert: PinlaneCorruptBatch
        expr: pinlane_problems_by_kind{kind="corrupt_batch"} > 0
        labels: {severity: critical}
        annotations:
          summary: "A partition of {{ $labels.instance }} has stopped at a batch that cannot be read. /status has the cure."

      # This covers every kind that has no rule of its own, including those of later versions.
      - alert: PinlaneProblem
        expr: pinlane_problems_by_kind{kind!~"handler_blocked|retrying|commit_held|open_transaction|corrupt_batch"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a problem of the kind {{ $labels.kind }}. /status describes it."

      - alert: PinlaneUnassignedPartitions
        expr: pinlane_unassigned_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "run.partitions.max leaves {{ $value }} partitions without an owner. Start another member."

      - alert: PinlaneRebalancing
        expr: increase(pinlane_rebalances_total[10m]) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The group of {{ $labels.instance }} keeps rebalancing. Look for a member that keeps restarting."

      # A counter can rise before the first scrape, where `increase` does not see it. Gaps usually do, because they are
      # found at the start. The second half of each of these rules covers that.
      - alert: PinlaneRecordsLost
        expr: >-
          increase(pinlane_gaps_total[15m]) > 0
          or (pinlane_gaps_total > 0 unless pinlane_gaps_total offset 15m)
        labels: {severity: critical}
        annotations:
          summary: "An offset of {{ $labels.instance }} was out of range, and was reset. The log says what was passed over."

      - alert: PinlaneLogTruncated
        expr: >-
          increase(pinlane_truncations_total[15m]) > 0
          or (pinlane_truncations_total > 0 unless pinlane_truncations_total offset 15m)
        labels: {severity: critical}
        annotations:
          summary: "Kafka has lost records that {{ $labels.instance }} had read. Look for an unclean leader election."

      - alert: PinlaneDeadLetters
        expr: >-
          increase(pinlane_dead_letters_total[15m]) > 0
          or (pinlane_dead_letters_total > 0 unless pinlane_dead_letters_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has set records aside. The header pinlane.error of each says why."

      - alert: PinlaneLogLinesDropped
        expr: increase(pinlane_log_lines_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops log lines, because its standard error is not being read."
