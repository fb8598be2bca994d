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
    reason: Starting
    status: 'False'
    type: Ready
  - lastTransitionTime: '2026-12-25T20:39:53Z'
    message: Attempt 1 is waiting for its pod to run.
    observedGeneration: 1
    reason: Starting
    status: 'True'
    type: Reconciling
  - lastTransitionTime: '2026-12-25T20:39:53Z'
    message: ''
    observedGeneration: 1
    reason: Starting
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2026-12-25T20:39:53Z'
    message: ''
    observedGeneration: 1
    reason: Starting
    status: 'False'
    type: Complete
  - lastTransitionTime: '2026-12-25T20:39:53Z'
    message: ''
    observedGeneration: 1
    reason: Starting
    status: 'False'
    type: Failed
  - lastTransitionTime: '2026-12-25T20:39:53Z'
    message: ''
    observedGeneration: 1
    reason: Starting
    status: 'False'
    type: Suspended
  facts:
    downloadBytes: 0
    dropped: 0
    evalRows: 0
    globalBatchSize: 4
    heaviestBatches:
    - 27
    - 54
    - 100
    hiddenSize: 32
    layers: 2
    learnedTokens: 196
    longestRow: 27
    parameters: 28864
    rows: 27
    shape:
      active: 28832
      adapterInputs: 0
      adapterSharedInputs: 0
      attention: paddingFree
      attentionDropout: false
      heads: 4
      inputs: 160
      kept: 288
      largestLayer: 9280
      linearSides: 1024
      norms: 64
      quantizable: 18432
      tied: true
      trainsEmbeddings: false
      vocabulary: 321
    tokens: 581
    tokensPerStep: 83
    totalSteps: 40
    trainableParameters: 28864
    truncated: 0
  ledger:
    checkpointAtDisruption: 0
    fruitlessDisruptions: 0
    hardware:
      deviceBytes: 24749248512
      nodeBytes: 25168678912
      source: nodes
    heldDevices: 0
    how: 5f84f30587
    images:
      cpu: localhost/finetune-trainer:0.1.0-cpu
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
    waitingSince: 1798231208
    what: c4ea2f0669
    workload:
      backend: StatefulSet
      createdAt: 1798231208
      image: localhost/finetune-trainer:0.1.0-cpu
      name: seen-aabc0133-a1
      origin: ''
      podUids: {}
      role: train
      size: 1
      started: false
  message: Attempt 1 is waiting for its pod to run.
  observedGeneration: 1
  phase: Starting
  plan:
    compile: false
    cpu: 1
    deviceMemoryBytes: 692883248
    devices: 1
    doubtful: false
    graceSeconds: 120
    gradientAccumulation: 4
    gradientCheckpointing: false
    hardware:
      deviceBytes: 24749248512
      nodeBytes: 25168678912
      source: nodes
    hostMemoryBytes: 2186055472
    memory:
      activations: 190771
      communication: 0
      gradients: 198349
      loss: 87600
      optimizer: 230912
      runtime: 692060160
      weights: 115456
    microBatchSize: 1
    offload: none
    paddingFree: true
    recomputedLayers: 0
    scratchBytes: 1073741824
    stage: 0
    wholeLogits: true
  reason: Starting
  run:
    attempt: 1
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
