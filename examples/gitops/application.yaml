# Trains whatever is committed under examples/sweep, and shows each job's health. See docs/guides/operations.md.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: sweep, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example.com/team/models.git
    targetRevision: main
    path: examples/sweep
  destination: {server: https://kubernetes.default.svc, namespace: tuning}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
