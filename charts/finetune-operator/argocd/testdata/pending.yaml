apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  generation: 1
  name: dpo
status:
  conditions:
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: WaitingForJob
    status: 'False'
    type: Ready
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: lora.from.uri is the result of the FineTuneJob sft, which has not succeeded yet.
    observedGeneration: 1
    reason: WaitingForJob
    status: 'True'
    type: Reconciling
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: WaitingForJob
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: WaitingForJob
    status: 'False'
    type: Complete
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: WaitingForJob
    status: 'False'
    type: Failed
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: WaitingForJob
    status: 'False'
    type: Suspended
  ledger:
    checkpointAtDisruption: 0
    fruitlessDisruptions: 0
    heldDevices: 0
    how: 5aa14da054
    images: {}
    podOoms: 0
    prepareOoms: 0
    prepares: 0
    publishFailures: 0
    publishes: 0
    remarks: {}
    results: {}
    runNumber: 1
    runSeconds: 0
    specUnreadable: false
    what: 430e011eb7
  message: lora.from.uri is the result of the FineTuneJob sft, which has not succeeded yet.
  observedGeneration: 1
  phase: Pending
  reason: WaitingForJob
  run:
    attempt: 0
    deviceSeconds: 0
    disruptions: 0
    failures: 0
    image: localhost/finetune-trainer:0.1.0-cpu
    lostSteps: 0
    name: dpo-430e011eb7
    queuedSeconds: 0
    tuning: lora
    uri: pvc://disk/runs/dpo-430e011eb7
  startTime: '2026-12-25T20:41:09Z'
