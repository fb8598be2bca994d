# Each is aggregated over the replicas, so that a new leader neither resolves nor repeats an alert.
groups:
  - name: finetune-jobs
    rules:
      - alert: FineTuneJobFailed
        expr: |
          max by (namespace, name, reason) (finetune_job_info{phase="Failed"})
            unless on (namespace, name) finetune_job_info{phase="Failed"} offset 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has failed: {{ $labels.reason }}. Its status.message has the cure."
      - alert: FineTuneGateFailed
        expr: max by (namespace, name) (finetune_job_info{reason="GateFailed"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has failed its gate. Its status.message has the numbers."
      - alert: FineTuneScheduledRunFailed
        expr: |
          max by (namespace, name, reason) (finetune_job_info{phase="Failed", reason!="GateFailed"})
            and on (namespace, name) finetune_job_next_run_timestamp_seconds
        labels: {severity: warning}
        annotations:
          summary: "The last scheduled run of {{ $labels.namespace }}/{{ $labels.name }} has failed: {{ $labels.reason }}. Its servers keep their model."
      - alert: FineTuneFollowerNotReady
        expr: max by (namespace, name) (finetune_job_unready_followers) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A follower of {{ $labels.namespace }}/{{ $labels.name }} does not serve its published run. See its status.followers."
      - alert: FineTuneJobBlocked
        expr: max by (namespace, name, reason) (finetune_job_info{phase="Pending", reason!="WaitingForJob"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} cannot start: {{ $labels.reason }}. Its status.message has the cure."
      - alert: FineTuneJobHoldsIdleDevices
        expr: |
          max by (namespace, name) (finetune_job_devices)
            unless on (namespace, name) (
              max by (namespace, name) (max_over_time(finetune_job_step[15m]))
                > max by (namespace, name) (min_over_time(finetune_job_step[15m]))
            )
            unless on (namespace, name) changes(finetune_job_answers[15m]) > 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} holds {{ $value }} devices, and has long made no step."
      - alert: FineTuneCheckpointOld
        expr: max by (namespace, name) (finetune_job_checkpoint_age_seconds) > 2 * 3600
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has saved nothing for two hours. Lower checkpoints.everyMinutes."
  - name: finetune-operator
    rules:
      - alert: FineTuneOperatorHasNoLeader
        expr: absent(finetune_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica leads. Training goes on, but no job starts, recovers or gives its devices back.
      - alert: FineTuneOperatorApiErrors
        expr: sum(rate(finetune_operator_api_errors_total{code=~"0|401|429|5.."}[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The operator's requests to the API server keep failing. Its log names them.
      - alert: FineTuneOperatorBehind
        expr: max(finetune_operator_queue_depth) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait for the operator. Check its CPU, and the API server's latency.
