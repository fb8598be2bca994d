# One job at three learning rates: kubectl apply -k examples/sweep
resources: [base, slow, fast]
labels:
  - pairs: {sweep: learning-rate}
