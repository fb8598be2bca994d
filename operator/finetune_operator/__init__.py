"""The operator. Of the other packages it may import only `finetune_api`.

`controller` does all I/O, through `kube`; `lifecycle`, `manifests`, `backends` and `planning` are pure."""
