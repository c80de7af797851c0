# Alert rules for Prometheus. The levels are starting points: set them from a usual week of yours.
groups:
  - name: groundling
    rules:
      - alert: GroundlingFlagsRose
        expr: |
          sum by (model) (rate(groundling_answers_total{verdict="flagged"}[1h]))
            / sum by (model) (rate(groundling_answers_total{verdict!="unchecked"}[1h]))
          > 0.1 + sum by (model) (rate(groundling_answers_total{verdict="flagged"}[7d]))
            / sum by (model) (rate(groundling_answers_total{verdict!="unchecked"}[7d]))
          and sum by (model) (increase(groundling_answers_total{verdict!="unchecked"}[1h])) > 100
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The flagged share of {{ $labels.model }} is 10 points above its week's."

      - alert: GroundlingAnswersUnchecked
        expr: |
          sum by (reason) (rate(groundling_answers_total{verdict="unchecked"}[10m]))
            / ignoring (reason) group_left sum(rate(groundling_answers_total[10m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over 5 % of answers go unchecked, with the reason {{ $labels.reason }}."

      - alert: GroundlingNoSignal
        expr: sum by (model) (increase(groundling_unscored_total{reason="no_signal"}[10m])) > 20
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "Answers of {{ $labels.model }} have neither evidence nor log-probabilities."

      - alert: GroundlingRefusesRequests
        expr: |
          sum(rate(groundling_requests_total{route=~"/(v1|openai)/.*", status=~"429|5.."}[5m]))
            / sum(rate(groundling_requests_total{route=~"/(v1|openai)/.*"}[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Over 5 % of requests fail or are refused, here or at the upstream.

      - alert: GroundlingLosesLogLines
        expr: increase(groundling_log_lines_lost_total[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} can't write its log."
