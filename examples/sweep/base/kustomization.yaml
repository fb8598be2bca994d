resources: [job.yaml]
configurations: [finetunejob-references.yaml]
configMapGenerator:
  - {name: zero, files: [ds.json]}
