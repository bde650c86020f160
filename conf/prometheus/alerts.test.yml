# Run with `promtool test rules alerts.test.yml`.
rule_files:
  - alerts.yml

tests:
  - name: a node that is down or cut off
    interval: 1m
    input_series:
      - series: 'up{job="hotseat", instance="a"}'
        values: 1x4 0x10
      - series: 'up{job="hotseat", instance="b"}'
        values: 1x15
      - series: 'hotseat_store_sessions{job="hotseat", instance="b", state="disconnected"}'
        values: 0x15
    alert_rule_test:
      - alertname: HotseatNodeDown
        eval_time: 4m
        exp_alerts: []
      - alertname: HotseatNodeDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: hotseat, instance: a, severity: warning }
            exp_annotations:
              summary: "a is down, or cut off from ZooKeeper."

  - name: a task with no active worker is counted once, and a failover or a pause not at all
    interval: 1m
    input_series:
      - series: 'hotseat_tasks{job="hotseat", instance="a", group="etl", state="waiting"}'
        values: 0 1 0 0 0 1x10
      - series: 'hotseat_tasks{job="hotseat", instance="b", group="etl", state="waiting"}'
        values: 0 1 0 0 0 1x10
      - series: 'hotseat_tasks{job="hotseat", instance="a", group="etl", state="paused"}'
        values: 3x15
    alert_rule_test:
      - alertname: HotseatTaskHasNoActiveWorker
        eval_time: 4m
        exp_alerts: []
      - alertname: HotseatTaskHasNoActiveWorker
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: hotseat, group: etl, severity: critical }
            exp_annotations:
              summary: "Tasks in etl with no active worker: 1. See `hotseat status`."

  - name: no standby for longer than an upgrade takes
    interval: 1m
    input_series:
      - series: 'hotseat_tasks_without_standby{job="hotseat", instance="a", group="etl"}'
        values: 2x20
    alert_rule_test:
      - alertname: HotseatTaskHasNoStandby
        eval_time: 10m
        exp_alerts: []
      - alertname: HotseatTaskHasNoStandby
        eval_time: 16m
        exp_alerts:
          - exp_labels: { job: hotseat, group: etl, severity: warning }
            exp_annotations:
              summary: "Tasks in etl with no standby on another node: 2."

  - name: lag that grows, but not lag that is large, shrinking or bursty
    interval: 1m
    input_series:
      - series: 'hotseat_task_lag{job="hotseat", instance="a", group="etl", task="growing"}'
        values: 0+5000x40
      - series: 'hotseat_task_lag{job="hotseat", instance="a", group="etl", task="shrinking"}'
        values: 900000-5000x40
      - series: 'hotseat_task_lag{job="hotseat", instance="a", group="etl", task="bursty"}'
        values: 0x20 90000 0 90000 0 90000 0 90000 0 90000 0 90000 0 90000 0 90000 0 90000 0 90000 0
    alert_rule_test:
      - alertname: HotseatLagIsGrowing
        eval_time: 35m
        exp_alerts:
          - exp_labels: { job: hotseat, group: etl, task: growing, severity: warning }
            exp_annotations:
              summary: "etl/growing is falling further behind."

  - name: new dead letters
    interval: 1m
    input_series:
      - series: 'hotseat_log_dead_letters_total{job="hotseat", instance="a", group="etl"}'
        values: 5x20 6x20
    alert_rule_test:
      - alertname: HotseatDeadLetters
        eval_time: 19m
        exp_alerts: []
      - alertname: HotseatDeadLetters
        eval_time: 25m
        exp_alerts:
          - exp_labels: { job: hotseat, group: etl, severity: warning }
            exp_annotations:
              summary: "Tasks in etl are making dead letters. See `hotseat dead-letters list`."

  - name: terms that keep failing, but not terms that are moved for balance
    interval: 1m
    input_series:
      - series: 'hotseat_tasks{job="hotseat", instance="a", group="etl", state="running"}'
        values: 1x40
      - series: 'hotseat_terms_ended_total{job="hotseat", instance="a", group="etl", reason="balanced"}'
        values: 0+9x40
      - series: 'hotseat_terms_ended_total{job="hotseat", instance="a", group="etl", reason="failed"}'
        values: 0x5 1x14 1+1x20
    alert_rule_test:
      - alertname: HotseatTasksAreFlapping
        eval_time: 18m
        exp_alerts: []
      - alertname: HotseatTasksAreFlapping
        eval_time: 35m
        exp_alerts:
          - exp_labels: { job: hotseat, group: etl, severity: warning }
            exp_annotations:
              summary: "Terms in etl keep ending. See `hotseat task show`."

  - name: a recovery that was given up
    interval: 1m
    input_series:
      - series: 'hotseat_recoveries_given_up{job="hotseat", instance="a"}'
        values: 0 0 1 1
    alert_rule_test:
      - alertname: HotseatRecoveryGivenUp
        eval_time: 1m
        exp_alerts: []
      - alertname: HotseatRecoveryGivenUp
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: hotseat, severity: critical }
            exp_annotations:
              summary: "Members that the healer has given up on: 1. See `hotseat members`."

  - name: a misfire
    interval: 1m
    input_series:
      - series: 'hotseat_job_misfires_total{job="hotseat", instance="a"}'
        values: 0x5 1x5
    alert_rule_test:
      - alertname: HotseatJobsMisfire
        eval_time: 4m
        exp_alerts: []
      - alertname: HotseatJobsMisfire
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: hotseat, severity: warning }
            exp_annotations:
              summary: "Scheduled jobs missed their time. See `hotseat job runs`."

  - name: repeated evictions, but not one lost host
    interval: 1m
    input_series:
      - series: 'hotseat_evictions_total{job="hotseat", instance="a"}'
        values: 0x5 1x60 2 3 4x10
    alert_rule_test:
      - alertname: HotseatNodesAreEvicted
        eval_time: 60m
        exp_alerts: []
      - alertname: HotseatNodesAreEvicted
        eval_time: 75m
        exp_alerts:
          - exp_labels: { job: hotseat, severity: warning }
            exp_annotations:
              summary: "Nodes keep being evicted for a missed heartbeat. Consider a longer failover.detectAfter."

  - name: a stream that stays full, but not a burst
    interval: 1m
    input_series:
      - series: 'hotseat_stream_full_total{job="hotseat", instance="a"}'
        values: 0+60x5 300x14 300+60x30
    alert_rule_test:
      - alertname: HotseatStreamIsFull
        eval_time: 19m
        exp_alerts: []
      - alertname: HotseatStreamIsFull
        eval_time: 45m
        exp_alerts:
          - exp_labels: { job: hotseat, instance: a, severity: warning }
            exp_annotations:
              summary: "A full stream holds writers back on a. See `hotseat status`."

  - name: a gap in a stream
    interval: 1m
    input_series:
      - series: 'hotseat_stream_gaps_total{job="hotseat", instance="a", cause="expired"}'
        values: 0x5 1x5
      - series: 'hotseat_log_lost_files_total{job="hotseat", instance="a", group="etl"}'
        values: 2x11
    alert_rule_test:
      - alertname: HotseatLogsAreLost
        eval_time: 4m
        exp_alerts: []
      - alertname: HotseatLogsAreLost
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: hotseat, severity: critical }
            exp_annotations:
              summary: "Log files or stream messages were gone before they were read. See `hotseat status`."

  - name: dropped datagrams
    interval: 1m
    input_series:
      - series: 'hotseat_input_dropped_datagrams_total{job="hotseat", instance="a", cause="socket"}'
        values: 0x5 40x5
    alert_rule_test:
      - alertname: HotseatSyslogIsDropped
        eval_time: 4m
        exp_alerts: []
      - alertname: HotseatSyslogIsDropped
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: hotseat, instance: a, severity: warning }
            exp_annotations:
              summary: "a is dropping syslog datagrams."

  - name: a sender that keeps being refused, but not one bad request
    interval: 1m
    input_series:
      - series: 'hotseat_input_refused_requests_total{job="hotseat", instance="a", status="400"}'
        values: 1 2x30
      - series: 'hotseat_input_refused_requests_total{job="hotseat", instance="a", status="401"}'
        values: 1+6x30
    alert_rule_test:
      - alertname: HotseatIngestIsRefused
        eval_time: 10m
        exp_alerts: []
      - alertname: HotseatIngestIsRefused
        eval_time: 25m
        exp_alerts:
          - exp_labels: { job: hotseat, instance: a, status: "401", severity: warning }
            exp_annotations:
              summary: "a keeps answering 401 to senders of logs."

  - name: a damaged file in the index
    interval: 1m
    input_series:
      - series: 'hotseat_index_damaged_files{job="hotseat", instance="a"}'
        values: 0 0 1 1
    alert_rule_test:
      - alertname: HotseatIndexIsDamaged
        eval_time: 1m
        exp_alerts: []
      - alertname: HotseatIndexIsDamaged
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: hotseat, instance: a, severity: critical }
            exp_annotations:
              summary: "The index on a has damaged files. See `hotseat doctor`."

  - name: a run that gives up
    interval: 1m
    input_series:
      - series: 'hotseat_job_given_up_total{job="hotseat", instance="a", job_name="report"}'
        values: 0x5 1x5
      - series: 'hotseat_job_given_up_total{job="hotseat", instance="a", job_name="mail"}'
        values: 3x11
    alert_rule_test:
      - alertname: HotseatJobGivenUp
        eval_time: 4m
        exp_alerts: []
      - alertname: HotseatJobGivenUp
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: hotseat, job_name: report, severity: warning }
            exp_annotations:
              summary: "A run of report failed, and no retry follows. See `hotseat job runs`."

  - name: a notifier that cannot deliver, but not one whose retries succeed
    interval: 1m
    input_series:
      - series: 'hotseat_notification_deliveries_total{job="hotseat", instance="a", notifier="ops", outcome="failed"}'
        values: 0+1x20
      - series: 'hotseat_notification_deliveries_total{job="hotseat", instance="a", notifier="ops", outcome="sent"}'
        values: 4x20
      - series: 'hotseat_notification_deliveries_total{job="hotseat", instance="a", notifier="mail", outcome="failed"}'
        values: 0+1x20
      - series: 'hotseat_notification_deliveries_total{job="hotseat", instance="a", notifier="mail", outcome="sent"}'
        values: 0+1x20
    alert_rule_test:
      - alertname: HotseatNotificationsFail
        eval_time: 5m
        exp_alerts: []
      - alertname: HotseatNotificationsFail
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: hotseat, notifier: ops, severity: critical }
            exp_annotations:
              summary: "The notifier ops cannot deliver. See `hotseat status`."

  - name: a log alert that fires
    interval: 1m
    input_series:
      - series: 'hotseat_alert_firing{job="hotseat", instance="a", alert="errors"}'
        values: 0 0 2 2
    alert_rule_test:
      - alertname: HotseatLogAlertIsFiring
        eval_time: 1m
        exp_alerts: []
      - alertname: HotseatLogAlertIsFiring
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: hotseat, alert: errors, severity: warning }
            exp_annotations:
              summary: "The log alert errors is firing. See `hotseat alerts`."

  - name: a log alert that cannot be checked for long
    interval: 1m
    input_series:
      - series: 'hotseat_alert_unknown{job="hotseat", instance="a", alert="errors"}'
        values: 1x20
    alert_rule_test:
      - alertname: HotseatLogAlertIsUnknown
        eval_time: 10m
        exp_alerts: []
      - alertname: HotseatLogAlertIsUnknown
        eval_time: 16m
        exp_alerts:
          - exp_labels: { job: hotseat, alert: errors, severity: warning }
            exp_annotations:
              summary: "The log alert errors cannot be checked. See `hotseat alerts`."

  - name: a queue of runs and a partition that fall behind
    interval: 1m
    input_series:
      - series: 'hotseat_task_lag{job="hotseat", instance="a", group="jobs", task="admin"}'
        values: 0+100x40
      - series: 'hotseat_task_lag{job="hotseat", instance="a", group="etl", task="shop:0"}'
        values: 0x40
      - series: 'hotseat_task_lag{job="hotseat", instance="b", group="etl", task="shop:1"}'
        values: 0+5000x40
    alert_rule_test:
      - alertname: HotseatLagIsGrowing
        eval_time: 35m
        exp_alerts:
          - exp_labels: { job: hotseat, group: jobs, task: admin, severity: warning }
            exp_annotations:
              summary: "jobs/admin is falling further behind."
          - exp_labels: { job: hotseat, group: etl, task: "shop:1", severity: warning }
            exp_annotations:
              summary: "etl/shop:1 is falling further behind."
