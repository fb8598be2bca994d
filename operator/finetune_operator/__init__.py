"""The operator.

`controller` does all I/O, through `kube`; `lifecycle`, `manifests`, `backends` and `planning` are pure."""
