# Example Prometheus rules. They assume a scrape job called afterpull.
groups:
  - name: afterpull
    rules:
      - alert: AfterpullDown
        expr: absent(up{job="afterpull"} == 1)
        for: 1m
        labels: { severity: page }
        annotations:
          summary: No replica answers. Backends are serving their fallback arms.

      - alert: AfterpullStoreAway
        expr: min(afterpull_store_up) == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: A replica cannot read the store.

      - alert: AfterpullWithoutReplica
        expr: max(afterpull_redis_replication{state=~"holding|alone"}) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: A Redis master has no replica in step, so a failover would lose acknowledged writes.

      - alert: AfterpullUpkeepFailing
        expr: sum(increase(afterpull_upkeep_failures_total[5m])) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: Some pulls are not being closed or forgotten, or a model is not being fitted. The log says which.

      - alert: AfterpullRefusing
        expr: >-
          sum(rate(afterpull_request_seconds_count{code=~"5.."}[5m]))
          / sum(rate(afterpull_request_seconds_count[5m])) > 0.01
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Over 1% of requests fail. Look at Redis's memory and disk, then at the replicas' CPU.

      - alert: AfterpullSlow
        expr: >-
          histogram_quantile(0.99, sum by (le) (rate(afterpull_request_seconds_bucket{route="/select"}[5m]))) > 0.05
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: The 99th percentile of /select is over 50 ms.

      - alert: AfterpullRewardsLate
        expr: >-
          sum(rate(afterpull_feedback_total{kind="long", result=~"closed|unknown_pull"}[6h]))
          / sum(rate(afterpull_feedback_total{kind="long"}[6h])) > 0.1
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: A tenth of the long rewards come after their pulls have closed. The window or the grace is too short.

      - alert: AfterpullRewardsStopped
        expr: >-
          sum(max by (experiment, arm) (increase(afterpull_pulls_total[1d]))) > 10000
          unless sum(increase(afterpull_feedback_total{kind="long", result="recorded"}[2d])) > 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: Pulls are served, but no long reward has been recorded for two days.

      - alert: AfterpullRewardsMissing
        expr: max by (experiment) (afterpull_warning{code="rewards_stopped"}) == 1
        for: 15m
        labels: { severity: page }
        annotations:
          summary: Rewards that were due have stopped arriving. Raise grace_seconds before the pulls close.

      - alert: AfterpullGuardrailBroken
        expr: max by (experiment, signal) (afterpull_stopped_arms) > 0
        labels: { severity: ticket }
        annotations:
          summary: An arm has broken a guardrail. Stats say which, and whether it is still served. Removing it ends this.

      - alert: AfterpullArmChanged
        expr: >-
          max by (experiment) (afterpull_warning{code="arm_changed"})
          unless max by (experiment) (afterpull_warning{code="arm_changed"} offset 1d)
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: An arm has changed against the others. Stats say which, and about when.

      - alert: AfterpullContextModelStale
        expr: max by (experiment) (afterpull_warning{code="fitting_failed"}) == 1
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: The context model cannot be fitted, so the last good one is serving. The log has the cause.
