apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  generation: 1
  name: seen
status:
  conditions:
  - lastTransitionTime: '2026-12-25T20:39:53Z'
    message: ''
    observedGeneration: 1
    reason: Preparing
    status: 'False'
    type: Ready
  - lastTransitionTime: '2026-12-25T20:39:53Z'
    message: Checking access, and tokenizing the rows. No device is claimed yet.
    observedGeneration: 1
    reason: Preparing
    status: 'True'
    type: Reconciling
  - lastTransitionTime: '2026-12-25T20:39:53Z'
    message: ''
    observedGeneration: 1
    reason: Preparing
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2026-12-25T20:39:53Z'
    message: ''
    observedGeneration: 1
    reason: Preparing
    status: 'False'
    type: Complete
  - lastTransitionTime: '2026-12-25T20:39:53Z'
    message: ''
    observedGeneration: 1
    reason: Preparing
    status: 'False'
    type: Failed
  - lastTransitionTime: '2026-12-25T20:39:53Z'
    message: ''
    observedGeneration: 1
    reason: Preparing
    status: 'False'
    type: Suspended
  ledger:
    checkpointAtDisruption: 0
    fruitlessDisruptions: 0
    heldDevices: 0
    how: 5f84f30587
    images: {}
    podOoms: 0
    prepareOoms: 0
    prepares: 1
    publishFailures: 0
    publishes: 0
    remarks: {}
    results: {}
    runNumber: 1
    runSeconds: 0
    specUnreadable: false
    waitingSince: 1798231193
    what: c4ea2f0669
    workload:
      createdAt: 1798231193
      image: localhost/finetune-trainer:0.1.0-cpu
      name: seen-aabc0133-prepare1
      origin: ''
      podUids: {}
      publishing: 44136fa355
      role: prepare
      size: 1
      started: false
  message: Checking access, and tokenizing the rows. No device is claimed yet.
  observedGeneration: 1
  phase: Preparing
  reason: Preparing
  run:
    attempt: 0
    deviceSeconds: 0
    disruptions: 0
    failures: 0
    image: localhost/finetune-trainer:0.1.0-cpu
    lostSteps: 0
    name: seen-c4ea2f0669
    queuedSeconds: 0
    tuning: full
    uri: pvc://disk/runs/seen-c4ea2f0669
  startTime: '2026-12-25T20:39:53Z'
