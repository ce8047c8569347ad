# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'ringprover_serving', values: 1+0x10 0+0x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 12m, exp_samples: []}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="RingproverDown", alertstate="firing", severity="critical"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'up{job="ringprover"}', values: 1+0x10 0+0x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 12m, exp_samples: []}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="RingproverDown", alertstate="firing", job="ringprover", severity="critical"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'ringprover_oldest_job_seconds{kind="window"}', values: 0+60x10}
      - {series: 'ringprover_oldest_job_seconds{kind="porep"}', values: 900+60x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 7m
        exp_samples:
          - {labels: 'ALERTS{alertname="RingproverPostLate", alertstate="firing", kind="window", severity="critical"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'ringprover_proof_latency_seconds_sum{kind="winning"}', values: 0 0.1+0x20 9+0x5}
      - {series: 'ringprover_proof_latency_seconds_count{kind="winning"}', values: 0 1+0x20 2+0x5}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 5m, exp_samples: []}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 24m
        exp_samples:
          - {labels: 'ALERTS{alertname="RingproverWinningPostSlow", alertstate="firing", kind="winning", severity="critical"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'ringprover_failures_total{kind="winning"}', values: 0+0x5 1+0x5}
      - {series: 'ringprover_failures_total{kind="porep"}', values: 0+1x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - {labels: 'ALERTS{alertname="RingproverPostFailed", alertstate="firing", kind="winning", severity="critical"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'ringprover_device_in_service{device="1"}', values: 1+0x5 0+0x5}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - {labels: 'ALERTS{alertname="RingproverCardLost", alertstate="firing", device="1", severity="critical"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'ringprover_derived_key{circuit="porep-32g"}', values: 0+0x90}
      - {series: 'ringprover_derived_key{circuit="winning-32g"}', values: 0+0x90}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 70m
        exp_samples:
          - {labels: 'ALERTS{alertname="RingproverNoDerivedKey", alertstate="firing", circuit="porep-32g", severity="warning"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'ringprover_unfinished_jobs{kind="porep"}', values: 0+1x60}
      - {series: 'ringprover_unfinished_jobs{kind="snap"}', values: 20+0x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: []}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 50m
        exp_samples:
          - {labels: 'ALERTS{alertname="RingproverQueueGrows", alertstate="firing", kind="porep", severity="warning"}', value: 1}
