# Teaches a small model the answers of a large one. It is published only if it comes within two points of it.
# The tickets need no answers, but give a hundred of them one, to score both models by. See docs/guides/teachers.md.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: router}
spec:
  model: {uri: hf://Qwen/Qwen2.5-1.5B-Instruct}
  dataset:
    uri: pvc://models/tickets.csv
    teacher:
      uri: https://llm.example.com/v1
      model: big
      secret: {name: llm}
      systemPrompt: "Route the ticket. Answer with one word: billing, shipping or account."
    eval: {rows: 100}
  lora: {}
  evaluation:
    scorers: [{type: exactMatch}]
    gate: [{metric: exactMatch, noWorseThan: teacher, tolerance: 0.02}]
  output: {uri: pvc://models/router, alias: latest}
