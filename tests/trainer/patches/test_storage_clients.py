"""The stores' client libraries still offer no public way to change these settings."""

import inspect

from google.auth.credentials import AnonymousCredentials
from google.cloud import storage
from huggingface_hub import constants
from huggingface_hub.utils._runtime import is_xet_available

from finetune_trainer.patches.storage_clients import set_gcs_ca_bundle, turn_off_xet


def test_googles_client_takes_no_certificates_and_sends_through_the_patched_session():
    assert not {"verify", "ca_bundle", "ca_certs"} & inspect.signature(storage.Client).parameters.keys()
    client = storage.Client(None, AnonymousCredentials(), client_options={"api_endpoint": "https://127.0.0.1:1"})
    set_gcs_ca_bundle(client, "ca.crt")
    assert client._connection.http.request.keywords == {"verify": "ca.crt"}


def test_xet_heeds_the_constant_and_not_a_variable_that_is_set_late(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")
    assert is_xet_available()
    turn_off_xet()
    assert not is_xet_available()
