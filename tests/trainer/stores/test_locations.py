import importlib

import pytest

from finetune_api.spec.secrets import Secrets
from finetune_api.spec.uris import STORES, parse_uri
from finetune_trainer.stores.base import Store


@pytest.mark.parametrize("scheme", STORES)
def test_each_line_of_the_table_names_a_store_and_its_secret(scheme):
    traits = STORES[scheme]
    uri = parse_uri(f"{scheme}://{traits.address.example}")
    assert (uri.store, uri.path, uri.is_writable) == (traits, "path", True)
    assert issubclass(importlib.import_module(f"finetune_trainer.stores.{traits.module}").STORE, Store)
    assert traits.secret in (None, *Secrets().model_dump(by_alias=True))
