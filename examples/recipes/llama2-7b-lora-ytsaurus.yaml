# Llama 2 7B with LoRA on 16 nodes of 8 GPUs, from a YTsaurus table to YTsaurus files.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: llama2-7b-shakespeare}
spec:
  model: {uri: hf://NousResearch/Llama-2-7b-chat-hf, trustRemoteCode: true}
  dataset:
    uri: yt://yt.example.com//home/samples/shakespeare
    maxLength: 512
  lora: {r: 64, alpha: 16, dropout: 0.1, targetModules: [q_proj, k_proj, v_proj, up_proj, down_proj, gate_proj]}
  training:
    globalBatchSize: 2048
    learningRate: 2e-4
    warmupRatio: 0.1
    maxGradNorm: 0.3
    precision: fp16
  compute:
    nodes: 16
    devicesPerNode: 8
    deviceMemory: 80Gi
    cpu: "20"
    memory: 800Gi
    microBatchSize: 8
    gradientCheckpointing: true
  reporting: {everySteps: 1}
  output: {uri: yt://yt.example.com//home/models/shakespeare}
  secrets:
    ytsaurus: {name: yt, key: token}
  env:
    - {name: NCCL_SOCKET_IFNAME, value: eth0}
    - {name: NCCL_IB_SL, value: "1"}
    - {name: NCCL_IB_HCA, value: mlx5}
  podTemplate:
    spec:
      nodeSelector: {pool: gpu-h100}
