# Prometheus rules for a scrape job that is named ringprover.
groups:
  - name: ringprover
    rules:
      - alert: RingproverDown
        expr: up{job="ringprover"} == 0 or ringprover_serving == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The prover is not serving. Run ringprover status, and read its log.
      - alert: RingproverPostLate
        expr: ringprover_oldest_job_seconds{kind="window"} > 300 or ringprover_oldest_job_seconds{kind="winning"} > 5
        labels: {severity: critical}
        annotations:
          summary: A PoSt has been waiting for too long.
      - alert: RingproverWinningPostSlow
        expr: increase(ringprover_proof_latency_seconds_sum{kind="winning"}[10m]) / increase(ringprover_proof_latency_seconds_count{kind="winning"}[10m]) > 5
        labels: {severity: critical}
        annotations:
          summary: A WinningPoSt took over five seconds.
      - alert: RingproverPostFailed
        expr: increase(ringprover_failures_total{kind=~"window|winning"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A PoSt has failed. The log says why.
      - alert: RingproverCardLost
        expr: ringprover_device_in_service == 0
        labels: {severity: critical}
        annotations:
          summary: A card is out of service. Check nvidia-smi.
      - alert: RingproverNoDerivedKey
        expr: ringprover_derived_key{circuit=~"(porep|snap)-.*"} == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Proofs take longer than they need. ringprover status has the command.
      - alert: RingproverQueueGrows
        expr: ringprover_unfinished_jobs > 8 and deriv(ringprover_unfinished_jobs[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs arrive faster than they are proved.
