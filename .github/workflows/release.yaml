# A tag v<version> publishes the images and the chart. CONTRIBUTING.md names the variables and the secret.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  REGISTRY: ${{ vars.REGISTRY }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
  TORCH_INDEX: ${{ vars.TORCH_INDEX }}

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the project's version, and the variables are set
        run: |
          grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
          : "${REGISTRY:?set the variable REGISTRY, such as registry.example.com/team}"
          : "${TORCH_INDEX:?set the variable TORCH_INDEX to the index of wheels that PyTorch keeps}"

  test:
    needs: check
    uses: ./.github/workflows/test.yaml

  images:
    needs: test
    runs-on: ubuntu-24.04
    permissions: {contents: read, packages: write}
    strategy:
      fail-fast: false
      matrix:
        image: [operator, cpu, cuda, cuda12, gaudi]
    steps:
      - uses: actions/checkout@v4
      - name: Make room for a large image
        if: startsWith(matrix.image, 'cuda') || matrix.image == 'gaudi'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - name: Build and push
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
          IMAGE: ${{ matrix.image }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          make push REGISTRY="$REGISTRY" IMAGES="$IMAGE"

  chart:
    needs: images
    runs-on: ubuntu-24.04
    permissions: {contents: read, packages: write}
    steps:
      - uses: actions/checkout@v4
      - name: Package the chart with those images as its default, and push it
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          sed -i "s|^imageRegistry: .*|imageRegistry: $REGISTRY|" charts/finetune-operator/values.yaml
          helm package charts/finetune-operator
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          helm push "finetune-operator-${GITHUB_REF_NAME#v}.tgz" "oci://$REGISTRY/charts"
