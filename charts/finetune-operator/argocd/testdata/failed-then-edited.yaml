apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  generation: 3
  name: gated
status:
  completionTime: '2026-12-25T20:52:57Z'
  conditions:
  - lastTransitionTime: '2026-12-25T20:52:44Z'
    message: ''
    observedGeneration: 2
    reason: AccessDenied
    status: 'False'
    type: Ready
  - lastTransitionTime: '2026-12-25T20:52:57Z'
    message: ''
    observedGeneration: 2
    reason: AccessDenied
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2026-12-25T20:52:57Z'
    message: 'model.uri: hf://org/gated is gated. Accept its terms on the Hub. Set secrets.huggingFace to a Secret with a
      token that has access.'
    observedGeneration: 2
    reason: AccessDenied
    status: 'True'
    type: Stalled
  - lastTransitionTime: '2026-12-25T20:52:44Z'
    message: ''
    observedGeneration: 2
    reason: AccessDenied
    status: 'False'
    type: Complete
  - lastTransitionTime: '2026-12-25T20:52:57Z'
    message: 'model.uri: hf://org/gated is gated. Accept its terms on the Hub. Set secrets.huggingFace to a Secret with a
      token that has access.'
    observedGeneration: 2
    reason: AccessDenied
    status: 'True'
    type: Failed
  - lastTransitionTime: '2026-12-25T20:52:44Z'
    message: ''
    observedGeneration: 2
    reason: AccessDenied
    status: 'False'
    type: Suspended
  lastFailure:
    message: 'model.uri: hf://org/gated is gated. Accept its terms on the Hub. Set secrets.huggingFace to a Secret with a
      token that has access.'
    reason: AccessDenied
  ledger:
    checkpointAtDisruption: 0
    fruitlessDisruptions: 0
    heldDevices: 0
    how: 8819a41ec7
    images:
      cpu: localhost/finetune-trainer:0.1.0-cpu
    podOoms: 0
    prepareOoms: 0
    prepares: 1
    publishFailures: 0
    publishes: 0
    remarks: {}
    results: {}
    runNumber: 2
    runSeconds: 0
    specUnreadable: false
    verdict:
      message: 'model.uri: hf://org/gated is gated. Accept its terms on the Hub. Set secrets.huggingFace to a Secret with
        a token that has access.'
      phase: Failed
      reason: AccessDenied
    what: 9dc542782d
  message: 'model.uri: hf://org/gated is gated. Accept its terms on the Hub. Set secrets.huggingFace to a Secret with a token
    that has access.'
  observedGeneration: 2
  phase: Failed
  reason: AccessDenied
  run:
    attempt: 0
    deviceSeconds: 0
    disruptions: 0
    failures: 0
    image: localhost/finetune-trainer:0.1.0-cpu
    lostSteps: 0
    name: gated-9dc542782d
    queuedSeconds: 0
    tuning: lora
    uri: pvc://disk/runs/gated-9dc542782d
  startTime: '2026-12-25T20:52:44Z'
