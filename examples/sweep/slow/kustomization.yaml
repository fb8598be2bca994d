resources: [../base]
nameSuffix: -slow
patches:
  - target: {kind: FineTuneJob}
    patch: |
      - {op: replace, path: /spec/training/learningRate, value: 5.0e-5}
