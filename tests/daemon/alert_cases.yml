# For `promtool test rules`. Each case has a sick instance and a well one, and lists what fires.
rule_files: [../../config/prometheus/alerts.yml]
evaluation_interval: 15m
tests:
  - name: down, no model, a failed reload, dying workers
    interval: 5m
    input_series:
      - {series: 'up{job="filterd", instance="away"}', values: 0x6}
      - {series: 'up{job="filterd", instance="well"}', values: 1x6}
      - {series: 'filterd_workers{instance="hung"}', values: 0x6}
      - {series: 'filterd_workers{instance="well"}', values: 2x6}
      - {series: 'filterd_model_loaded{instance="sick"}', values: 0x6}
      - {series: 'filterd_model_loaded{instance="well"}', values: 0 1x5}
      - {series: 'filterd_reload_failed{instance="sick"}', values: 1x6}
      - {series: 'filterd_reload_failed{instance="well"}', values: 1 0x5}
      - {series: 'filterd_process_deaths_total{instance="sick"}', values: 0+1x6}
      - {series: 'filterd_process_deaths_total{instance="well"}', values: 0 1x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FilterdDown", instance="away"}', value: 1}
          - {labels: '{alertname="FilterdDown", instance="hung"}', value: 1}
          - {labels: '{alertname="FilterdNoModel", instance="sick"}', value: 1}
          - {labels: '{alertname="FilterdReloadFailed", instance="sick"}', value: 1}
          - {labels: '{alertname="FilterdWorkersDying", instance="sick"}', value: 1}

  - name: the next hop
    interval: 5m
    input_series:
      - {series: 'filterd_next_hop_failures_total{instance="sick"}', values: 0+50x6}
      - {series: 'filterd_transactions_total{instance="sick", door="smtp", result="deferred"}', values: 0+50x6}
      - {series: 'filterd_transactions_total{instance="sick", door="smtp", result="delivered"}', values: 0+50x6}
      - {series: 'filterd_transactions_total{instance="sick", door="spamd", result="delivered"}', values: 0+900x6}
      - {series: 'filterd_next_hop_failures_total{instance="well"}', values: 0+1x6}
      - {series: 'filterd_transactions_total{instance="well", door="lmtp", result="delivered"}', values: 0+100x6}
      - {series: 'filterd_next_hop_failures_total{instance="idle"}', values: 5x6}
      - {series: 'filterd_transactions_total{instance="idle", door="lmtp", result="deferred"}', values: 5x6}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FilterdNextHopFailing", instance="sick"}', value: 1}

  - name: learning and corrections, over nine days
    interval: 5m
    input_series:
      - {series: 'filterd_ledger_up{instance="away"}', values: 0x2592}
      - {series: 'filterd_model_behind{instance="unfitted"}', values: 1x2592}
      - {series: 'filterd_model_age_seconds{instance="unfitted"}', values: 0+300x2592}
      - {series: 'filterd_model_behind{instance="busy"}', values: 1x2592}
      - {series: 'filterd_model_age_seconds{instance="busy"}', values: 200x2592}
      - {series: 'filterd_last_label_timestamp_seconds{instance="untaught"}', values: 1x2592}
      - {series: 'filterd_messages_total{instance="untaught", verdict="ham"}', values: 0+1x2592}
      - {series: 'filterd_last_label_timestamp_seconds{instance="idle"}', values: 1x2592}
      - {series: 'filterd_messages_total{instance="idle", verdict="ham"}', values: 7x2592}
      - {series: 'filterd_last_label_timestamp_seconds{instance="busy"}', values: 1+300x2592}
      - {series: 'filterd_messages_total{instance="busy", verdict="ham"}', values: 0+9x2592}
      - {series: 'filterd_corrections{instance="worse", to="ham"}', values: 0+0.02x2400 48+0.5x191}
      - {series: 'filterd_corrections{instance="busy", to="ham"}', values: 0+0.5x2592}
      - {series: 'filterd_corrections{instance="idle", to="ham"}', values: 0x2400 4x191}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 9d
        exp_samples:
          - {labels: '{alertname="FilterdLearningStopped", instance="away"}', value: 1}
          - {labels: '{alertname="FilterdLearningStopped", instance="unfitted"}', value: 1}
          - {labels: '{alertname="FilterdLearningStopped", instance="untaught"}', value: 1}
          - {labels: '{alertname="FilterdCorrectionsRising", instance="worse"}', value: 1}

  - name: a stalled learner, and a run to undo
    interval: 1m
    input_series:
      - {series: 'filterd_learner_stalled{instance="hung"}', values: 0x5 1x20 0x5}
      - {series: 'filterd_learner_stalled{instance="well"}', values: 0x30}
      - {series: 'filterd_errors_jumped_run{instance="slip"}', values: 1234567x10}
      - {series: 'filterd_errors_jumped_run{instance="well"}', values: 0x10}
    alert_rule_test:
      - alertname: FilterdLearnerStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: hung, severity: warning}
            exp_annotations: {summary: "A learner has stalled, or cannot read a mailbox. Run filterd doctor."}
      - alertname: FilterdErrorsJumped
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: slip, severity: warning}
            exp_annotations: {summary: "Expected errors jumped after run 1234567. If that was a slip, run filterd undo 1234567."}
