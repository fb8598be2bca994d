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
    reason: Disrupted
    status: 'False'
    type: Ready
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: 'Pod dpo-3c8f907b-a1-1 was evicted: Eviction API: evicting. The run goes on from its last checkpoint, if any.'
    observedGeneration: 1
    reason: Disrupted
    status: 'True'
    type: Reconciling
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: Disrupted
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: Disrupted
    status: 'False'
    type: Complete
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: Disrupted
    status: 'False'
    type: Failed
  - lastTransitionTime: '2026-12-25T20:41:09Z'
    message: ''
    observedGeneration: 1
    reason: Disrupted
    status: 'False'
    type: Suspended
  display:
    loss: '0.6093'
    progress: 3/24
  facts:
    downloadBytes: 0
    dropped: 0
    evalRows: 5
    globalBatchSize: 4
    heaviestBatches:
    - 55
    - 99
    - 192
    hiddenSize: 32
    layers: 2
    learnedTokens: 237
    longestRow: 28
    parameters: 28864
    rows: 15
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
    tokens: 669
    tokensPerStep: 167
    totalSteps: 24
    trainableParameters: 16384
    truncated: 0
  ledger:
    checkpointAtDisruption: 0
    fruitlessDisruptions: 1
    hardware:
      deviceBytes: 24749248512
      nodeBytes: 25168678912
      source: nodes
    heldDevices: 2
    heldSince: 1798231374
    how: 5aa14da054
    images:
      cpu: localhost/finetune-trainer:0.1.0-cpu
    interruption:
      message: 'Pod dpo-3c8f907b-a1-1 was evicted: Eviction API: evicting. The run goes on from its last checkpoint, if any.'
      phase: Restarting
      reason: Disrupted
    podOoms: 0
    prepareOoms: 0
    prepares: 1
    publishFailures: 0
    publishes: 0
    remarks: {}
    results:
      job://sft: pvc://disk/runs/sft-f9170c74c0/model
    runNumber: 1
    runSeconds: 47
    specUnreadable: false
    what: 430e011eb7
  message: 'Pod dpo-3c8f907b-a1-1 was evicted: Eviction API: evicting. The run goes on from its last checkpoint, if any.'
  observedGeneration: 1
  phase: Restarting
  plan:
    compile: false
    cpu: 1
    deviceMemoryBytes: 755764206
    devices: 2
    doubtful: false
    graceSeconds: 120
    gradientAccumulation: 2
    gradientCheckpointing: false
    hardware:
      deviceBytes: 24749248512
      nodeBytes: 25168678912
      source: nodes
    hostMemoryBytes: 2248936430
    memory:
      activations: 348128
      communication: 123648
      gradients: 42598
      loss: 86312
      optimizer: 98304
      runtime: 754974720
      weights: 90496
    microBatchSize: 1
    offload: none
    paddingFree: true
    recomputedLayers: 0
    scratchBytes: 1073741824
    stage: 3
    wholeLogits: true
  progress:
    epoch: 0.75
    evalLoss: 0.6931471824645996
    gradNorm: 0.9001687575921371
    learningRate: 0.0019906859460363307
    loss: 0.6093398928642273
    metrics:
      accuracy: 1
      margin: 0.17566299252212048
      rejectedReward: -0.16695699840784073
      reward: 0.008705998072400689
    peakMemoryBytes: 642961408
    percent: 12
    remainingSeconds: 92
    step: 3
    tokensPerSecond: 40.9
    totalSteps: 24
    updateTime: '2026-12-25T20:42:53Z'
  reason: Disrupted
  run:
    attempt: 1
    deviceSeconds: 94
    disruptions: 1
    failures: 0
    image: localhost/finetune-trainer:0.1.0-cpu
    lostSteps: 0
    name: dpo-430e011eb7
    queuedSeconds: 0
    tuning: lora
    uri: pvc://disk/runs/dpo-430e011eb7
  startTime: '2026-12-25T20:41:09Z'
