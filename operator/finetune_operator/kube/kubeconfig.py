"""Finds the cluster, the credentials and the namespace as kubectl does."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path

import yaml
from kubernetes.aio.client.configuration import Configuration

# Not the asynchronous loader, which hides an exec plugin's prompts and does not tell it about the cluster.
from kubernetes.config import incluster_config, kube_config
from kubernetes.config.config_exception import ConfigException

_POD_NAMESPACE = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")


class LoginError(Exception):
    """No credentials could be loaded. The text is meant for the user."""


class Login:
    """A user's kubeconfig and context, or else the pod's service account."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        wanted = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        paths = (Path(each).expanduser() for each in wanted.split(os.pathsep) if each)
        self._files = [str(path) for path in paths if path.is_file() and path.stat().st_size]
        self._context = context
        if not self._files and (kubeconfig or context or "KUBERNETES_SERVICE_HOST" not in os.environ):
            raise LoginError(f"There is no kubeconfig at {wanted}. Set KUBECONFIG, or pass --kubeconfig.")
        self.namespace = "default"

    def configuration(self) -> Configuration:
        """Each call reads the files again and runs an exec plugin again."""
        configuration = Configuration()
        configuration.connection_pool_maxsize = 0  # every log that is followed holds a connection
        where = os.pathsep.join(self._files) or "This pod's service account"
        try:
            if self._files:
                self._load_files(configuration, where)
            else:
                incluster_config.load_incluster_config(configuration)
                self.namespace = _POD_NAMESPACE.read_text().strip()
        except (ConfigException, OSError) as error:
            cause = str(error).partition(" in ")[0]  # the rest quotes the entry, with its credentials
            raise LoginError(f"{where} cannot be used: {cause}. Check it with kubectl config view.") from error
        except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise LoginError(f"{where} is no complete kubeconfig. Check it with kubectl config view.") from error
        return configuration

    def _load_files(self, configuration: Configuration, where: str) -> None:
        merged = kube_config.KubeConfigMerger(os.pathsep.join(self._files))
        # The first file that names a context decides, where the library would take the last.
        current = (merged.config_files[path].get("current-context") for path in merged.paths)
        name = self._context or next(filter(None, current), None)
        known = [each["name"] for each in merged.config.value["contexts"]]
        if name not in known:
            finding = f"has no context {name}" if name else "has no current context"
            raise LoginError(f"{where} {finding}. Pass --context with one of: {', '.join(known) or '(none)'}.")
        loader = kube_config.KubeConfigLoader(
            merged.config, active_context=name, config_base_path=None, config_persister=merged.save_changes
        )
        with _logged_errors() as errors:  # where a plugin fails, the library only logs it and goes on as nobody
            loader.load_and_set(configuration)
        if errors:
            raise LoginError(f"Logging in for the context {name} failed: {errors[0].getMessage()}. Log in again.")
        self.namespace = loader.current_context["context"].get("namespace") or "default"


@contextmanager
def _logged_errors() -> Iterator[list[logging.LogRecord]]:
    handler = BufferingHandler(100)
    handler.setLevel(logging.ERROR)
    logging.root.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logging.root.removeHandler(handler)
