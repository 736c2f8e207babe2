# Cases for `promtool test rules`, for the alerts that take minutes.
rule_files: [../../../infra/prometheus/rules.yml]
evaluation_interval: 1m
tests:
  - name: the last worker goes, but not while one is left
    interval: 1m
    input_series:
      - { series: 'up{job="headrace-worker", instance="a"}', values: '1x10 stale' }
      - { series: 'up{job="headrace-worker", instance="b"}', values: '1x20 stale' }
    alert_rule_test:
      - { alertname: HeadraceWorkersDown, eval_time: 19m, exp_alerts: [] }
      - { alertname: HeadraceWorkersDown, eval_time: 24m, exp_alerts: [] }
      - alertname: HeadraceWorkersDown
        eval_time: 27m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No worker answers.
              runbook: docs/operate/runbook.md#headraceworkersdown

  - name: an API that ran goes
    interval: 1m
    input_series:
      - { series: 'up{job="headrace-api", instance="c"}', values: '_x10 1x10 stale' }
    alert_rule_test:
      - { alertname: HeadraceApiDown, eval_time: 9m, exp_alerts: [] }
      - { alertname: HeadraceApiDown, eval_time: 20m, exp_alerts: [] }
      - alertname: HeadraceApiDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No API server answers.
              runbook: docs/operate/runbook.md#headraceapidown

  - name: one process stays down, but not for a restart
    interval: 1m
    input_series:
      - { series: 'up{job="headrace-worker", instance="a"}', values: '1 0x5 1x5 0x20' }
    alert_rule_test:
      - { alertname: HeadraceProcessDown, eval_time: 6m, exp_alerts: [] }
      - alertname: HeadraceProcessDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, job: headrace-worker, instance: a }
            exp_annotations:
              summary: a does not answer.
              runbook: docs/operate/runbook.md#headraceprocessdown

  - name: records wait for a worker that stands still, but not for a busy or idle one
    interval: 1m
    input_series:
      - { series: 'headrace_last_progress_timestamp_seconds{instance="a"}', values: '0+60x10 600x30' }
      - { series: 'headrace_consumer_lag_records{instance="a"}', values: '500x10 0x10 1+1x20' }
    alert_rule_test:
      - { alertname: HeadraceWorkerStalled, eval_time: 10m, exp_alerts: [] }
      - { alertname: HeadraceWorkerStalled, eval_time: 21m, exp_alerts: [] }
      - alertname: HeadraceWorkerStalled
        eval_time: 28m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a has records waiting and makes no progress.
              runbook: docs/operate/runbook.md#headraceworkerstalled

  - name: the backlog passes a quarter of an hour's work
    interval: 1m
    input_series:
      - { series: 'headrace_events_total{outcome="stored"}', values: '0+1000x60' }
      - { series: 'headrace_consumer_lag_records', values: '10000x35 20000x25' }
    alert_rule_test:
      - { alertname: HeadraceFallingBehind, eval_time: 35m, exp_alerts: [] }
      - alertname: HeadraceFallingBehind
        eval_time: 55m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The workers are over 15 minutes behind.
              runbook: docs/operate/runbook.md#headracefallingbehind

  - name: many records are refused, but not a trickle
    interval: 1m
    input_series:
      - { series: 'headrace_events_total{outcome="stored"}', values: '0+100x60' }
      - { series: 'headrace_events_total{outcome="dead_letter"}', values: '0+1x30 30+50x30' }
    alert_rule_test:
      - { alertname: HeadraceDeadLetters, eval_time: 30m, exp_alerts: [] }
      - alertname: HeadraceDeadLetters
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Over 5% of the records cannot be read.
              runbook: docs/operate/runbook.md#headracedeadletters

  - name: most events have no weight, but not a fifth of them
    interval: 1m
    input_series:
      - { series: 'headrace_events_total{outcome="stored"}', values: '0+100x70' }
      - { series: 'headrace_unknown_type_events_total', values: '0+20x20 400+100x50' }
    alert_rule_test:
      - { alertname: HeadraceUnknownEventTypes, eval_time: 20m, exp_alerts: [] }
      - alertname: HeadraceUnknownEventTypes
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Most events have a type with no weight, and teach nothing.
              runbook: docs/operate/runbook.md#headraceunknowneventtypes

  - name: retries go on, but not for a blip
    interval: 1m
    input_series:
      - { series: 'headrace_outages_total', values: '0 0 3x10 3+12x20' }
    alert_rule_test:
      - { alertname: HeadraceOutage, eval_time: 3m, exp_alerts: [] }
      - { alertname: HeadraceOutage, eval_time: 8m, exp_alerts: [] }
      - alertname: HeadraceOutage
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Calls to Redis or Kafka keep failing.
              runbook: docs/operate/runbook.md#headraceoutage

  - name: the API alone loses Redis
    interval: 1m
    input_series:
      - { series: 'headrace_outages_total', values: '0x30' }
      - { series: 'headrace_fallback_lists_total{cause="no_history"}', values: '0+50x30' }
      - { series: 'headrace_fallback_lists_total{cause="degraded"}', values: '0x10 0+50x20' }
    alert_rule_test:
      - { alertname: HeadraceOutage, eval_time: 10m, exp_alerts: [] }
      - alertname: HeadraceOutage
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Calls to Redis or Kafka keep failing.
              runbook: docs/operate/runbook.md#headraceoutage

  - name: one process outlives the store, until a refit
    interval: 1m
    input_series:
      - { series: 'headrace_store_lost{instance="a"}', values: '0x5 1x5 0x5' }
      - { series: 'headrace_store_lost{instance="b"}', values: '0x17' }
    alert_rule_test:
      - { alertname: HeadraceStoreLost, eval_time: 5m, exp_alerts: [] }
      - alertname: HeadraceStoreLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Redis has lost the store, and the model is only in memory.
              runbook: docs/operate/runbook.md#headracestorelost
      - { alertname: HeadraceStoreLost, eval_time: 13m, exp_alerts: [] }

  - name: Redis rewinds once
    interval: 1m
    input_series:
      - { series: 'headrace_rewinds_total', values: '0x10 1x10' }
    alert_rule_test:
      - { alertname: HeadraceRedisRewound, eval_time: 10m, exp_alerts: [] }
      - alertname: HeadraceRedisRewound
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Redis went back to older data.
              runbook: docs/operate/runbook.md#headraceredisrewound

  - name: a process stays behind, but not for its start
    interval: 1m
    input_series:
      - { series: 'headrace_trail_lag_seconds{instance="a"}', values: '900 300 0x10 120x20' }
    alert_rule_test:
      - { alertname: HeadraceTrailBehind, eval_time: 1m, exp_alerts: [] }
      - { alertname: HeadraceTrailBehind, eval_time: 12m, exp_alerts: [] }
      - alertname: HeadraceTrailBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a learns from events over a minute late.
              runbook: docs/operate/runbook.md#headracetrailbehind

  - name: the server fails, but not the callers
    interval: 1m
    input_series:
      - { series: 'headrace_api_requests_total{status="200"}', values: '0+100x40' }
      - { series: 'headrace_api_requests_total{status="404"}', values: '0+50x40' }
      - { series: 'headrace_api_requests_total{status="503"}', values: '0x15 0+20x25' }
    alert_rule_test:
      - { alertname: HeadraceApiErrors, eval_time: 15m, exp_alerts: [] }
      - alertname: HeadraceApiErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Over 2% of API requests fail.
              runbook: docs/operate/runbook.md#headraceapierrors

  - name: answers turn slow
    interval: 1m
    input_series:
      - { series: 'headrace_api_request_seconds_bucket{le="0.1"}', values: '0+100x20 2050+50x20' }
      - { series: 'headrace_api_request_seconds_bucket{le="1"}', values: '0+100x41' }
      - { series: 'headrace_api_request_seconds_bucket{le="+Inf"}', values: '0+100x41' }
      - { series: 'headrace_api_request_seconds_count', values: '0+100x41' }
    alert_rule_test:
      - { alertname: HeadraceApiSlow, eval_time: 20m, exp_alerts: [] }
      - alertname: HeadraceApiSlow
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: One API request in 20 takes over 250 ms.
              runbook: docs/operate/runbook.md#headraceapislow

  - name: monitoring keeps failing, but not once
    interval: 1m
    input_series:
      - { series: 'headrace_monitoring_errors_total', values: '0 0 1x15 2+1x40' }
    alert_rule_test:
      - { alertname: HeadraceMonitoringFailing, eval_time: 10m, exp_alerts: [] }
      - alertname: HeadraceMonitoringFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The figures on lists cannot be worked out, so their alerts are blind.
              runbook: docs/operate/runbook.md#headracemonitoringfailing

  - name: a refit fails
    interval: 1m
    input_series:
      - { series: 'headrace_refit_success', values: '1x20 0x20' }
    alert_rule_test:
      - { alertname: HeadraceRefitFailed, eval_time: 20m, exp_alerts: [] }
      - alertname: HeadraceRefitFailed
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The last refit failed, or the gate rejected it.
              runbook: docs/operate/runbook.md#headracerefitfailed

  - name: a process keeps an old generation, but not during a swap
    interval: 1m
    input_series:
      - { series: 'headrace_generation{instance="a"}', values: '1 2x10 3x20' }
      - { series: 'headrace_generation{instance="b"}', values: '1 1 1 2x30' }
    alert_rule_test:
      - { alertname: HeadraceGenerationsDiffer, eval_time: 2m, exp_alerts: [] }
      - { alertname: HeadraceGenerationsDiffer, eval_time: 11m, exp_alerts: [] }
      - alertname: HeadraceGenerationsDiffer
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Processes serve different generations.
              runbook: docs/operate/runbook.md#headracegenerationsdiffer

  - name: fake users push an item for a moment
    interval: 1m
    input_series:
      - { series: 'headrace_surge_people', values: '3x10 40 5x20' }
    alert_rule_test:
      - { alertname: HeadraceItemSurge, eval_time: 9m, exp_alerts: [] }
      - alertname: HeadraceItemSurge
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Many people have suddenly met one old item, and they may be fake.
              runbook: docs/operate/runbook.md#headraceitemsurge
