apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  generation: 3
  name: seen
status:
  checkpoints:
    latest:
      step: 40
      time: '2026-12-25T20:40:55Z'
      uri: pvc://disk/runs/seen-c4ea2f0669/checkpoints/step-40
  completionTime: '2026-12-25T20:40:57Z'
  conditions:
  - lastTransitionTime: '2026-12-25T20:40:57Z'
    message: Training is done. The result is in pvc://disk/runs/seen-c4ea2f0669/model.
    observedGeneration: 3
    reason: Completed
    status: 'True'
    type: Ready
  - lastTransitionTime: '2026-12-25T20:40:57Z'
    message: ''
    observedGeneration: 3
    reason: Completed
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2026-12-25T20:39:53Z'
    message: ''
    observedGeneration: 3
    reason: Completed
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2026-12-25T20:40:57Z'
    message: Training is done. The result is in pvc://disk/runs/seen-c4ea2f0669/model.
    observedGeneration: 3
    reason: Completed
    status: 'True'
    type: Complete
  - lastTransitionTime: '2026-12-25T20:39:53Z'
    message: ''
    observedGeneration: 3
    reason: Completed
    status: 'False'
    type: Failed
  - lastTransitionTime: '2026-12-25T20:40:37Z'
    message: ''
    observedGeneration: 3
    reason: Completed
    status: 'False'
    type: Suspended
  display:
    loss: '1.327'
    progress: 40/40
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
    remarks:
      inputs: ''
    results: {}
    runNumber: 1
    runSeconds: 45
    specUnreadable: false
    trained: Completed
    verdict:
      message: Training is done. The result is in pvc://disk/runs/seen-c4ea2f0669/model.
      phase: Succeeded
      reason: Completed
    what: c4ea2f0669
  message: Training is done. The result is in pvc://disk/runs/seen-c4ea2f0669/model.
  observedGeneration: 3
  phase: Succeeded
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
  progress:
    epoch: 5.7143
    gradNorm: 1.5483295917510986
    learningRate: 1.7077534966650764e-05
    loss: 1.3270080089569092
    peakMemoryBytes: 628350976
    percent: 100
    remainingSeconds: 0
    step: 40
    tokensPerSecond: 2595.2
    totalSteps: 40
    updateTime: '2026-12-25T20:40:54Z'
  reason: Completed
  result:
    samples: []
    steps: 40
    trainLoss: 2.5178439170122147
    uri: pvc://disk/runs/seen-c4ea2f0669/model
  run:
    attempt: 2
    deviceSeconds: 45
    disruptions: 0
    failures: 0
    image: localhost/finetune-trainer:0.1.0-cpu
    lostSteps: 0
    name: seen-c4ea2f0669
    queuedSeconds: 0
    tuning: full
    uri: pvc://disk/runs/seen-c4ea2f0669
  startTime: '2026-12-25T20:39:53Z'
