apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  generation: 1
  name: sft
status:
  checkpoints:
    latest:
      step: 12
      time: '2026-12-25T20:41:39Z'
      uri: pvc://disk/runs/sft-f9170c74c0/checkpoints/step-12
  conditions:
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: Publishing
    status: 'False'
    type: Ready
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: Training is done. Publishing the result.
    observedGeneration: 1
    reason: Publishing
    status: 'True'
    type: Reconciling
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: Publishing
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: Publishing
    status: 'False'
    type: Complete
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: Publishing
    status: 'False'
    type: Failed
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: Publishing
    status: 'False'
    type: Suspended
  display:
    loss: '4.553'
    progress: 12/12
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
    totalSteps: 12
    trainableParameters: 16384
    truncated: 0
  ledger:
    checkpointAtDisruption: 0
    fruitlessDisruptions: 0
    hardware:
      deviceBytes: 24749248512
      nodeBytes: 25168678912
      source: nodes
    heldDevices: 1
    heldSince: 1798231299
    how: 847f04d3c5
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
    runSeconds: 18
    specUnreadable: false
    trained: Completed
    what: f9170c74c0
  message: Training is done. Publishing the result.
  observedGeneration: 1
  phase: Publishing
  plan:
    compile: false
    cpu: 1
    deviceMemoryBytes: 693154623
    devices: 1
    doubtful: false
    graceSeconds: 120
    gradientAccumulation: 1
    gradientCheckpointing: false
    hardware:
      deviceBytes: 24749248512
      nodeBytes: 25168678912
      source: nodes
    hostMemoryBytes: 2186326847
    memory:
      activations: 632960
      communication: 0
      gradients: 0
      loss: 149439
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
    epoch: 1.7143
    gradNorm: 1.0180169343948364
    learningRate: 0.00020253513192751372
    loss: 4.553238391876221
    peakMemoryBytes: 628531200
    percent: 100
    remainingSeconds: 0
    step: 12
    tokensPerSecond: 3442
    totalSteps: 12
    updateTime: '2026-12-25T20:41:38Z'
  reason: Publishing
  result:
    samples: []
    steps: 12
    trainLoss: 4.997986872990926
    uri: pvc://disk/runs/sft-f9170c74c0/adapter
  run:
    attempt: 1
    deviceSeconds: 18
    disruptions: 0
    failures: 0
    image: localhost/finetune-trainer:0.1.0-cpu
    lostSteps: 0
    name: sft-f9170c74c0
    queuedSeconds: 0
    tuning: lora
    uri: pvc://disk/runs/sft-f9170c74c0
  startTime: '2026-12-25T20:41:09Z'
