# Where `make push` put the images: <imageRegistry>/finetune-operator and <imageRegistry>/finetune-trainer.
imageRegistry: localhost
# The operator's image, in place of the one in imageRegistry.
image: ""
# For the operator's own pod. A job names its own in podTemplate, or gets them from its ServiceAccount.
imagePullSecrets: []
# Trainer images by accelerator (nvidia, gaudi, cpu), in place of those in imageRegistry. Prepare runs in the cpu one.
trainerImages: {}

# A mirror of the Hugging Face Hub, given to every job as HF_ENDPOINT.
hubEndpoint: ""
# The group that owns a job's volumes. Set it to null where the cluster assigns one, as OpenShift does.
fsGroup: 65532

resources:
  requests: {cpu: 50m, memory: 192Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []
affinity: {}
