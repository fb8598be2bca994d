apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  generation: 2
  name: first
status:
  checkpoints:
    latest:
      step: 4
      time: '2026-12-25T20:54:23Z'
      uri: pvc://disk/runs/first-ccf754534b/checkpoints/step-4
  completionTime: '2026-12-25T20:54:34Z'
  conditions:
  - lastTransitionTime: '2026-12-25T20:54:34Z'
    message: Training is done. The result is in pvc://disk/runs/first-ccf754534b/model.
    observedGeneration: 1
    reason: Completed
    status: 'True'
    type: Ready
  - lastTransitionTime: '2026-12-25T20:54:34Z'
    message: ''
    observedGeneration: 1
    reason: Completed
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2026-12-25T20:53:56Z'
    message: ''
    observedGeneration: 1
    reason: Completed
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2026-12-25T20:54:34Z'
    message: Training is done. The result is in pvc://disk/runs/first-ccf754534b/model.
    observedGeneration: 1
    reason: Completed
    status: 'True'
    type: Complete
  - lastTransitionTime: '2026-12-25T20:53:56Z'
    message: ''
    observedGeneration: 1
    reason: Completed
    status: 'False'
    type: Failed
  - lastTransitionTime: '2026-12-25T20:53:56Z'
    message: ''
    observedGeneration: 1
    reason: Completed
    status: 'False'
    type: Suspended
  display:
    loss: '5.083'
    progress: 4/4
  facts:
    downloadBytes: 0
    dropped: 0
    evalRows: 0
    globalBatchSize: 4
    heaviestBatches:
    - 27
    - 44
    - 86
    hiddenSize: 32
    layers: 2
    learnedTokens: 196
    longestRow: 27
    parameters: 28864
    rows: 27
    shape:
      active: 28832
      adapterInputs: 256
      adapterSharedInputs: 160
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
    totalSteps: 4
    trainableParameters: 16384
    truncated: 0
  ledger:
    checkpointAtDisruption: 0
    fruitlessDisruptions: 0
    hardware:
      deviceBytes: 24749248512
      nodeBytes: 25168678912
      source: nodes
    heldDevices: 0
    how: 847f04d3c5
    images:
      cpu: localhost/finetune-trainer:0.1.0-cpu
    podOoms: 0
    prepareOoms: 0
    prepares: 1
    publishFailures: 0
    published: 73562d009f
    publishes: 1
    remarks:
      inputs: ''
      trackers: ''
    results: {}
    runNumber: 1
    runSeconds: 17
    specUnreadable: false
    trained: Completed
    verdict:
      message: Training is done. The result is in pvc://disk/runs/first-ccf754534b/model.
      phase: Succeeded
      reason: Completed
    what: ccf754534b
  message: Training is done. The result is in pvc://disk/runs/first-ccf754534b/model.
  observedGeneration: 1
  phase: Succeeded
  plan:
    compile: false
    cpu: 1
    deviceMemoryBytes: 693045088
    devices: 1
    doubtful: false
    graceSeconds: 120
    gradientAccumulation: 1
    gradientCheckpointing: false
    hardware:
      deviceBytes: 24749248512
      nodeBytes: 25168678912
      source: nodes
    hostMemoryBytes: 2186217312
    memory:
      activations: 544346
      communication: 0
      gradients: 0
      loss: 128518
      optimizer: 131072
      runtime: 692060160
      weights: 180992
    microBatchSize: 4
    offload: none
    paddingFree: true
    recomputedLayers: 0
    scratchBytes: 1073741824
    stage: 0
    wholeLogits: true
  progress:
    epoch: 0.5714
    gradNorm: 1.2685729265213013
    learningRate: 0.0025000000000000014
    loss: 5.083095550537109
    peakMemoryBytes: 626659328
    percent: 100
    remainingSeconds: 0
    step: 4
    tokensPerSecond: 3202.4
    totalSteps: 4
    updateTime: '2026-12-25T20:54:22Z'
  reason: Completed
  result:
    samples: []
    steps: 4
    trainLoss: 5.5653544664382935
    uri: pvc://disk/runs/first-ccf754534b/model
  run:
    attempt: 1
    deviceSeconds: 17
    disruptions: 0
    failures: 0
    image: localhost/finetune-trainer:0.1.0-cpu
    lostSteps: 0
    name: first-ccf754534b
    queuedSeconds: 0
    tuning: lora
    uri: pvc://disk/runs/first-ccf754534b
  startTime: '2026-12-25T20:53:56Z'
