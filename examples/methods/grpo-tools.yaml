# GRPO with a tool, and a scorer as its reward. products.jsonl has rows like {"question": "417 x 93?", "answer": 38781}.
apiVersion: v1
kind: ConfigMap
metadata: {name: tools}
data:
  math.py: |
    def multiply(a: int, b: int) -> int:
        """Multiplies two numbers.

        Args:
            a: The first number.
            b: The second number.
        """
        return int(a) * int(b)
---
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: calculator}
spec:
  model: {uri: hf://Qwen/Qwen2.5-0.5B-Instruct}
  method: grpo
  grpo:
    rewards: [{type: number}]
    tools: [{uri: configmap://tools/math.py, function: multiply}]
  dataset: {uri: pvc://models/products.jsonl, eval: {rows: 100}}
  lora: {}
  training: {maxSteps: 100}
  evaluation: {scorers: [{type: number}]}
  output: {uri: pvc://models/calculator}
