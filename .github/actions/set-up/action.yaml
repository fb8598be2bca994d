name: Set up
description: Gives a runner the Python and the disk space that the make targets need.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - name: Make room for torch, in .venv and on each node of the cluster
      shell: bash
      run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
    - name: Take torch's CPU build for .venv too
      if: env.TORCH_INDEX != ''
      shell: bash
      run: echo "PIP_FIND_LINKS=${TORCH_INDEX%/}/cpu/torch/" >>"$GITHUB_ENV"
