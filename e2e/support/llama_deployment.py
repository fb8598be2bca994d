"""llama.cpp's server as a Deployment, from the trainer's image, and its clients."""

import threading
from contextlib import contextmanager

import openai

from e2e.support.kubectl import plain_pod

_PORT = 8080


def llama_pod(name, model, claim=None):
    command = ["/opt/programs/bin/llama-server", "--model", model, "--alias", "tuned", "--temp", "0", "--offline"]
    command += ["--host", "0.0.0.0", "--port", str(_PORT), "--ctx-size", "2048", "--threads", "1"]
    pod = plain_pod(name, command, claim=claim, restartPolicy="Always", terminationGracePeriodSeconds=20)
    (container,) = pod["spec"]["containers"]
    container["readinessProbe"] = {"httpGet": {"path": "/health", "port": _PORT}, "periodSeconds": 1}
    return pod


def start_follower(project, name):
    """It follows the job of its name. Returns a client of its Service."""
    pod = llama_pod(name, "/disk/$(EXPORT_PATH)/model.gguf", claim="disk")
    (container,), labels = pod["spec"]["containers"], pod["metadata"]["labels"]
    annotation = {"fieldRef": {"fieldPath": "metadata.annotations['finetune.dev/export-path']"}}
    container["env"].append({"name": "EXPORT_PATH", "valueFrom": annotation})
    container["lifecycle"] = {"preStop": {"sleep": {"seconds": 10}}}  # until the Service has let go of it
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod["spec"]}}
    metadata = {"name": name, "labels": {"finetune.dev/follows": name}}
    project.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    service = {"selector": labels, "ports": [{"port": _PORT}]}
    project.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": service})
    return client_of(project.get("service", name)["spec"]["clusterIP"])


def client_of(address):
    # A connection that is kept would stay with an old pod until that is killed.
    once = {"Connection": "close"}
    return openai.OpenAI(base_url=f"http://{address}:{_PORT}/v1", api_key="none", max_retries=0, default_headers=once)


def ask(client, question):
    """With nothing but the question."""
    messages = [{"role": "user", "content": question}]
    return client.chat.completions.create(model="tuned", messages=messages, max_tokens=64).choices[0].message.content


@contextmanager
def asking_all_along(client, question):
    """Yields a list that gets the answer to each request, or its error."""
    replies, done = [], threading.Event()

    def keep_asking():
        while not done.wait(0.5):
            try:
                replies.append(ask(client, question))
            except openai.OpenAIError as error:
                replies.append(error)

    (thread := threading.Thread(target=keep_asking)).start()
    try:
        yield replies
    finally:
        done.set()
        thread.join()
