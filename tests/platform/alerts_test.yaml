rule_files: [../../charts/finetune-operator/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a failure is told for an hour, once, whichever replica leads
    interval: 1m
    input_series:
      - {series: 'finetune_job_info{namespace="a", name="x", phase="Failed", reason="Diverged", pod="1"}', values: "_x10 1+0x10 stale"}
      - {series: 'finetune_job_info{namespace="a", name="x", phase="Failed", reason="Diverged", pod="2"}', values: "_x20 1+0x100"}
    alert_rule_test:
      - {eval_time: 5m, alertname: FineTuneJobFailed}
      - eval_time: 20m
        alertname: FineTuneJobFailed
        exp_alerts:
          - exp_labels: {namespace: a, name: x, reason: Diverged, severity: warning}
            exp_annotations: {summary: "a/x has failed: Diverged. Its status.message has the cure."}
      - {eval_time: 90m, alertname: FineTuneJobFailed}

  - name: a failed gate is told for as long as it stands
    interval: 1m
    input_series:
      - {series: 'finetune_job_info{namespace="a", name="x", phase="Failed", reason="GateFailed"}', values: 1+0x120}
      - {series: 'finetune_job_info{namespace="a", name="y", phase="Failed", reason="Diverged"}', values: 1+0x120}
    alert_rule_test:
      - eval_time: 100m
        alertname: FineTuneGateFailed
        exp_alerts:
          - exp_labels: {namespace: a, name: x, severity: warning}
            exp_annotations: {summary: "a/x has failed its gate. Its status.message has the numbers."}

  - name: a scheduled job's failure is told until a later run ends well
    interval: 1m
    input_series:
      - {series: 'finetune_job_info{namespace="a", name="x", phase="Failed", reason="Crashed"}', values: 1+0x120}
      - {series: 'finetune_job_next_run_timestamp_seconds{namespace="a", name="x"}', values: 86400+0x120}
      - {series: 'finetune_job_info{namespace="a", name="once", phase="Failed", reason="Crashed"}', values: 1+0x120}
    alert_rule_test:
      - eval_time: 100m
        alertname: FineTuneScheduledRunFailed
        exp_alerts:
          - exp_labels: {namespace: a, name: x, reason: Crashed, severity: warning}
            exp_annotations: {summary: "The last scheduled run of a/x has failed: Crashed. Its servers keep their model."}

  - name: a rollout may take a while
    interval: 1m
    input_series:
      - {series: 'finetune_job_unready_followers{namespace="a", name="stuck"}', values: 1+0x60}
      - {series: 'finetune_job_unready_followers{namespace="a", name="slow"}', values: 1+0x20 0+0x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: FineTuneFollowerNotReady}
      - eval_time: 40m
        alertname: FineTuneFollowerNotReady
        exp_alerts:
          - exp_labels: {namespace: a, name: stuck, severity: warning}
            exp_annotations: {summary: "A follower of a/stuck does not serve its published run. See its status.followers."}

  - name: waiting for another job or in a queue is no obstacle
    interval: 1m
    input_series:
      - {series: 'finetune_job_info{namespace="a", name="x", phase="Pending", reason="ClaimMissing"}', values: 1+0x60}
      - {series: 'finetune_job_info{namespace="a", name="y", phase="Pending", reason="WaitingForJob"}', values: 1+0x60}
      - {series: 'finetune_job_info{namespace="a", name="z", phase="Queued", reason="Queued"}', values: 1+0x60}
    alert_rule_test:
      - {eval_time: 29m, alertname: FineTuneJobBlocked}
      - eval_time: 31m
        alertname: FineTuneJobBlocked
        exp_alerts:
          - exp_labels: {namespace: a, name: x, reason: ClaimMissing, severity: warning}
            exp_annotations: {summary: "a/x cannot start: ClaimMissing. Its status.message has the cure."}

  - name: devices are idle if the step stands still, or never comes
    interval: 1m
    input_series:
      - {series: 'finetune_job_devices{namespace="a", name="busy"}', values: 8+0x120}
      - {series: 'finetune_job_step{namespace="a", name="busy"}', values: 0+1x120}
      - {series: 'finetune_job_devices{namespace="a", name="answering"}', values: 8+0x120}
      - {series: 'finetune_job_answers{namespace="a", name="answering"}', values: 0+1x120}
      - {series: 'finetune_job_devices{namespace="a", name="stuck"}', values: 4+0x120}
      - {series: 'finetune_job_step{namespace="a", name="stuck"}', values: 0+1x10 10+0x110}
      - {series: 'finetune_job_devices{namespace="a", name="silent"}', values: 2+0x120}
    alert_rule_test:
      - {eval_time: 40m, alertname: FineTuneJobHoldsIdleDevices}
      - eval_time: 75m
        alertname: FineTuneJobHoldsIdleDevices
        exp_alerts:
          - exp_labels: {namespace: a, name: stuck, severity: warning}
            exp_annotations: {summary: "a/stuck holds 4 devices, and has long made no step."}
          - exp_labels: {namespace: a, name: silent, severity: warning}
            exp_annotations: {summary: "a/silent holds 2 devices, and has long made no step."}

  - name: an old checkpoint
    interval: 1m
    input_series:
      - {series: 'finetune_job_checkpoint_age_seconds{namespace="a", name="x"}', values: 0+60x150}
    alert_rule_test:
      - {eval_time: 2h, alertname: FineTuneCheckpointOld}
      - eval_time: 140m
        alertname: FineTuneCheckpointOld
        exp_alerts:
          - exp_labels: {namespace: a, name: x, severity: info}
            exp_annotations: {summary: a/x has saved nothing for two hours. Lower checkpoints.everyMinutes.}

  - name: a standby alone is no leader
    interval: 1m
    input_series:
      - {series: 'finetune_operator_leader{pod="1"}', values: 1+0x10 stale}
      - {series: 'finetune_operator_leader{pod="2"}', values: 0+0x30}
    alert_rule_test:
      - {eval_time: 12m, alertname: FineTuneOperatorHasNoLeader}
      - eval_time: 20m
        alertname: FineTuneOperatorHasNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No replica leads. Training goes on, but no job starts, recovers or gives its devices back."}

  - name: a quota's refusals are a job's trouble, and server errors and a backlog are the operator's
    interval: 1m
    input_series:
      - {series: 'finetune_operator_api_errors_total{code="403"}', values: 0+60x90}
      - {series: 'finetune_operator_api_errors_total{code="500"}', values: 0+0x40 0+60x50}
      - {series: finetune_operator_queue_depth, values: 900+0x5 0+0x35 900+0x50}
    alert_rule_test:
      - {eval_time: 35m, alertname: FineTuneOperatorApiErrors}
      - {eval_time: 35m, alertname: FineTuneOperatorBehind}
      - eval_time: 70m
        alertname: FineTuneOperatorApiErrors
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The operator's requests to the API server keep failing. Its log names them.}
      - eval_time: 70m
        alertname: FineTuneOperatorBehind
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Jobs wait for the operator. Check its CPU, and the API server's latency."}
