"""Settings that the stores' client libraries offer no public way to change. Importing this loads none of them."""

from functools import partial
from typing import Any


def set_gcs_ca_bundle(client: Any, bundle: Any) -> None:
    """Google's client takes no certificates, and its session prefers REQUESTS_CA_BUNDLE to its own setting."""
    client._http.request = partial(client._http.request, verify=bundle)


def turn_off_xet() -> None:
    """huggingface_hub reads its variable for this only once, as it loads."""
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_XET = True
