# Every node reports hotseat_tasks for the whole cluster, so those series are combined with max, never with sum.
groups:
  - name: hotseat
    rules:
      - alert: HotseatNodeDown
        expr: up{job="hotseat"} == 0 or on (job, instance) hotseat_store_sessions{state="disconnected"} > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is down, or cut off from ZooKeeper."

      - alert: HotseatTaskHasNoActiveWorker
        expr: sum by (job, group) (max by (job, group, state) (hotseat_tasks{state=~"waiting|failed"})) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Tasks in {{ $labels.group }} with no active worker: {{ $value }}. See `hotseat status`."

      - alert: HotseatTaskHasNoStandby
        expr: max by (job, group) (hotseat_tasks_without_standby) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Tasks in {{ $labels.group }} with no standby on another node: {{ $value }}."

      - alert: HotseatLagIsGrowing
        # The floor of the last five minutes against that of a quarter of an hour ago, so that bursts do not count.
        expr: >
          max by (job, group, task) (min_over_time(hotseat_task_lag[5m]))
          > 1000 + max by (job, group, task) (min_over_time(hotseat_task_lag[5m] offset 15m))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }}/{{ $labels.task }} is falling further behind."

      - alert: HotseatDeadLetters
        expr: sum by (job, group) (increase(hotseat_log_dead_letters_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Tasks in {{ $labels.group }} are making dead letters. See `hotseat dead-letters list`."

      - alert: HotseatTasksAreFlapping
        # More than three troubled terms for each task, or more than 21 in all.
        expr: >
          sum by (job, group) (increase(hotseat_terms_ended_total{reason=~"failed|lease_lapsed|seat_lost|stuck"}[15m]))
          > 3 * clamp(sum by (job, group) (max by (job, group, state) (hotseat_tasks)), 1, 7)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Terms in {{ $labels.group }} keep ending. See `hotseat task show`."

      - alert: HotseatRecoveryGivenUp
        expr: max by (job) (hotseat_recoveries_given_up) > 0
        labels: { severity: critical }
        annotations:
          summary: "Members that the healer has given up on: {{ $value }}. See `hotseat members`."

      - alert: HotseatJobsMisfire
        expr: sum by (job) (increase(hotseat_job_misfires_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Scheduled jobs missed their time. See `hotseat job runs`."

      - alert: HotseatNodesAreEvicted
        # One eviction is a lost host. More mean that failover.detectAfter is too short for the hosts or the network.
        expr: sum by (job) (increase(hotseat_evictions_total[1h])) > 2.5
        labels: { severity: warning }
        annotations:
          summary: "Nodes keep being evicted for a missed heartbeat. Consider a longer failover.detectAfter."

      - alert: HotseatStreamIsFull
        # A writer that outruns its reader waits briefly, so only a lasting wait counts.
        expr: rate(hotseat_stream_full_total[2m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A full stream holds writers back on {{ $labels.instance }}. See `hotseat status`."

      - alert: HotseatLogsAreLost
        expr: >
          sum by (job) (increase(hotseat_log_lost_files_total[15m])) > 0
          or sum by (job) (increase(hotseat_stream_gaps_total[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Log files or stream messages were gone before they were read. See `hotseat status`."

      - alert: HotseatSyslogIsDropped
        expr: sum by (job, instance) (increase(hotseat_input_dropped_datagrams_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is dropping syslog datagrams."

      - alert: HotseatIngestIsRefused
        expr: sum by (job, instance, status) (rate(hotseat_input_refused_requests_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps answering {{ $labels.status }} to senders of logs."

      - alert: HotseatIndexIsDamaged
        expr: hotseat_index_damaged_files > 0
        labels: { severity: critical }
        annotations:
          summary: "The index on {{ $labels.instance }} has damaged files. See `hotseat doctor`."

      - alert: HotseatJobGivenUp
        expr: sum by (job, job_name) (increase(hotseat_job_given_up_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A run of {{ $labels.job_name }} failed, and no retry follows. See `hotseat job runs`."

      - alert: HotseatNotificationsFail
        expr: >
          sum by (job, notifier) (increase(hotseat_notification_deliveries_total{outcome="failed"}[5m])) > 0
          unless sum by (job, notifier) (increase(hotseat_notification_deliveries_total{outcome="sent"}[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The notifier {{ $labels.notifier }} cannot deliver. See `hotseat status`."

      - alert: HotseatLogAlertIsFiring
        expr: max by (job, alert) (hotseat_alert_firing) > 0
        labels: { severity: warning }
        annotations:
          summary: "The log alert {{ $labels.alert }} is firing. See `hotseat alerts`."

      - alert: HotseatLogAlertIsUnknown
        expr: max by (job, alert) (hotseat_alert_unknown) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The log alert {{ $labels.alert }} cannot be checked. See `hotseat alerts`."
