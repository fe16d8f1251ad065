groups:
  - name: alerts
    rules:
      - alert: CollisionsDropped
        expr: run:flesim_dead_time:ratio_rate10s > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of collisions are dropped. Add workers, or lower the rate."
      - alert: SliceQuarantined
        expr: sum(flesim_slices_total{outcome="quarantined"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "Slices that no worker could process: {{ $value }}. They are in the run's quarantine folder."
      - alert: ProducerLagging
        expr: max by (instance) (flesim_lag_seconds) > 1
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "Producer {{ $labels.instance }} is {{ $value | humanizeDuration }} behind its schedule."
      - alert: WorkerLost
        expr: sum(increase(flesim_workers_lost_total[2m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker died or fell silent in the last two minutes. Its slices went to others.
      # A stall acknowledges nothing, so it shows in no latency until it is over.
      - alert: StreamStalled
        expr: >
          sum(outcome:flesim_collisions:rate10s{outcome="processed"}) == 0 and sum(flesim_buffer_bytes) > 0
          unless max(flesim_paused) == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: Slices are waiting, and none is being processed.
      - alert: LatencyHigh
        expr: run:flesim_latency_seconds:p99_30s > 0.5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The 99th percentile of latency is {{ $value | humanizeDuration }}."
      # With 100 background candidates or more, a fall of 30% is beyond three standard deviations.
      - alert: SignalToBackgroundFalling
        expr: >-
          selection:flesim_signal_to_background:ratio_rate5m{selection="model"}
          < 0.7 * selection:flesim_signal_to_background:ratio
          and sum by (channel, selection) (increase(flesim_peak_candidates_total{truth!="signal"}[5m])) > 100
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'The model''s S/B for {{ $labels.channel }} fell to {{ $value | printf "%.1f" }}, under 70% of the run''s.'
