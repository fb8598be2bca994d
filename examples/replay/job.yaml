# The walkthrough's task, with general questions mixed in so that the model does not forget how to answer those.
# A suite of other general questions measures it. All rows are made up: model-written and model-labelled.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: replay}
spec:
  model: {uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct}
  dataset:
    sources:
      - uri: ../walkthrough/tickets.csv
        derive:
          system: Route this ticket.  # dataset.systemPrompt would go before the general questions too
          prompt: "{{ message }}"
          completion: '{{ {"team": team} | tojson }}'
      - {uri: ./general.jsonl, split: "train[:32]"}  # remove this line to see what is forgotten without it
    eval: {fraction: 0.25}
  lora: {}
  compute: {accelerator: cpu}
  evaluation:
    scorers: [{type: json}]
    suites:
      - name: general
        dataset: {uri: ./general.jsonl, split: "train[32:]"}
    gate:
      - {metric: json/fields/team, betterThan: prompted}
      - {metric: general/evalLoss, noWorseThan: base, tolerance: 0.1}
  output: {uri: ./runs}
