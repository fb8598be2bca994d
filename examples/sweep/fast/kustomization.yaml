resources: [../base]
nameSuffix: -fast
patches:
  - target: {kind: FineTuneJob}
    patch: |
      - {op: replace, path: /spec/training/learningRate, value: 8.0e-4}
