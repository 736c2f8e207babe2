# Cases for `promtool test rules`, for the alerts that take hours or days.
rule_files: [../../../infra/prometheus/rules.yml]
evaluation_interval: 30m
tests:
  - name: events stop at a busy time
    interval: 5m
    input_series:
      - { series: 'headrace_events_total{outcome="stored"}', values: '0+100x2100 210000x30' }
      - { series: 'headrace_consumer_lag_records', values: '0x2130' }
    alert_rule_test:
      - { alertname: HeadraceEventsStopped, eval_time: 175h, exp_alerts: [] }
      - alertname: HeadraceEventsStopped
        eval_time: 176h
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No event has arrived for 15 minutes, at a time that is usually busy.
              runbook: docs/operate/runbook.md#headraceeventsstopped

  - name: events stop, as they did a week ago
    interval: 5m
    input_series:
      - { series: 'headrace_events_total{outcome="stored"}', values: '0+100x84 8400x100 8400+100x1914 199800x30' }
      - { series: 'headrace_consumer_lag_records', values: '0x2130' }
    alert_rule_test:
      - { alertname: HeadraceEventsStopped, eval_time: 176h, exp_alerts: [] }

  - name: a night passes without a promotion
    interval: 30m
    input_series:
      - { series: 'headrace_generation_created_timestamp_seconds', values: '0x47 86400x80' }
    alert_rule_test:
      - { alertname: HeadraceRefitOverdue, eval_time: 23h30m, exp_alerts: [] }
      - { alertname: HeadraceRefitOverdue, eval_time: 50h, exp_alerts: [] }
      - alertname: HeadraceRefitOverdue
        eval_time: 61h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The served generation is over 36 hours old.
              runbook: docs/operate/runbook.md#headracerefitoverdue

  - name: nothing ever refits
    interval: 30m
    input_series:
      - { series: 'headrace_generation', values: '0x80' }
      - { series: 'headrace_events_total{outcome="stored"}', values: '10+10x80' }
    alert_rule_test:
      - { alertname: HeadraceNeverRefitted, eval_time: 24h, exp_alerts: [] }
      - alertname: HeadraceNeverRefitted
        eval_time: 37h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Events have arrived for 36 hours, and there is no generation.
              runbook: docs/operate/runbook.md#headraceneverrefitted

  - name: known items dwindle, on a site where most are always new
    interval: 30m
    input_series:
      - { series: 'headrace_events_total{outcome="stored"}', values: '0+100x200' }
      - { series: 'headrace_unknown_item_events_total', values: '0+65x120 7895+95x80' }
    alert_rule_test:
      - { alertname: HeadraceUnknownItems, eval_time: 60h, exp_alerts: [] }
      - alertname: HeadraceUnknownItems
        eval_time: 85h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The share of events on items that the generation knows has halved.
              runbook: docs/operate/runbook.md#headraceunknownitems

  - name: new users triple, on a site that always has many
    interval: 30m
    input_series:
      - { series: 'headrace_events_total{outcome="stored"}', values: '0+1000x80' }
      - { series: 'headrace_new_user_events_total', values: '0+250x60 15750+750x20' }
    alert_rule_test:
      - { alertname: HeadraceUnknownUsers, eval_time: 30h, exp_alerts: [] }
      - alertname: HeadraceUnknownUsers
        eval_time: 34h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The share of events from users never seen before has doubled.
              runbook: docs/operate/runbook.md#headraceunknownusers

  - name: a few new users are most of a quiet night
    interval: 30m
    input_series:
      - { series: 'headrace_events_total{outcome="stored"}', values: '0+1000x40 40002+2x20' }
      - { series: 'headrace_new_user_events_total', values: '0+50x40 2002+2x20' }
    alert_rule_test:
      - { alertname: HeadraceUnknownUsers, eval_time: 26h, exp_alerts: [] }

  - name: served lists turn cold, on a site where most always are
    interval: 30m
    input_series:
      - { series: 'headrace_cold_start_ratio{stage="served"}', values: '0.6x40 0.9x10' }
      - { series: 'headrace_coverage_window_lists{stage="served"}', values: '10000x51' }
    alert_rule_test:
      - { alertname: HeadraceColdStartRose, eval_time: 20h, exp_alerts: [] }
      - alertname: HeadraceColdStartRose
        eval_time: 22h
        exp_alerts:
          - exp_labels: { severity: warning, stage: served }
            exp_annotations:
              summary: The share of served lists that are personal has fallen by a third.
              runbook: docs/operate/runbook.md#headracecoldstartrose

  - name: coverage collapses, but not for a dip
    interval: 30m
    input_series:
      - { series: 'headrace_coverage_drift{stage="published"}', values: '0 -0.2x5 -0.7x5' }
    alert_rule_test:
      - { alertname: HeadraceListsNarrowed, eval_time: 3h, exp_alerts: [] }
      - alertname: HeadraceListsNarrowed
        eval_time: 5h
        exp_alerts:
          - exp_labels: { severity: warning, stage: published }
            exp_annotations:
              summary: The published lists hold under half as many distinct items as usual.
              runbook: docs/operate/runbook.md#headracelistsnarrowed

  - name: lists narrow a little each day, but not for one narrow day
    interval: 30m
    input_series:
      - { series: 'headrace_coverage_drift{stage="served"}', values: '-0.3x48 0x96 -0.25x200' }
    alert_rule_test:
      - { alertname: HeadraceListsNarrowing, eval_time: 72h, exp_alerts: [] }
      - alertname: HeadraceListsNarrowing
        eval_time: 168h
        exp_alerts:
          - exp_labels: { severity: warning, stage: served }
            exp_annotations:
              summary: The served lists have been a fifth narrower than usual for three days.
              runbook: docs/operate/runbook.md#headracelistsnarrowing

  - name: lists part from clicks, on a site where they were never close
    interval: 30m
    input_series:
      - { series: 'headrace_list_click_divergence{stage="served"}', values: '0.5x40 0.8x10' }
      - { series: 'headrace_coverage_window_lists{stage="served"}', values: '10000x51' }
    alert_rule_test:
      - { alertname: HeadraceListsMissClicks, eval_time: 20h, exp_alerts: [] }
      - alertname: HeadraceListsMissClicks
        eval_time: 22h
        exp_alerts:
          - exp_labels: { severity: warning, stage: served }
            exp_annotations:
              summary: The served lists have a third less in common with clicks than usual.
              runbook: docs/operate/runbook.md#headracelistsmissclicks

  - name: the hit rate halves, on a site where trending always leads
    interval: 30m
    input_series:
      - { series: 'headrace_live_hits_total{list="trending"}', values: '0+100x150' }
      - { series: 'headrace_live_hits_total{list="personal"}', values: '0+40x100 4015+15x50' }
    alert_rule_test:
      - { alertname: HeadraceHitRateFell, eval_time: 50h, exp_alerts: [] }
      - alertname: HeadraceHitRateFell
        eval_time: 72h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Against trending, lists foretell a third fewer clicks than on the week's worst day.
              runbook: docs/operate/runbook.md#headracehitratefell
