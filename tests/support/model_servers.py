"""The real programs that delivered models are tried in: llama.cpp, Ollama, and transformers 4.57."""

import json
import os
import shutil
import subprocess
import sys
import urllib.error
import urllib.request

from tests.support.environment import QUIET, ROOT
from tests.support.servers import Server, free_port, search_path

INSTALLER = "install-serving.sh"


def _run(*command, variables, **options):
    environment = os.environ | QUIET | variables | {"PATH": search_path(INSTALLER)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def answers_under_transformers_4(questions_by_folder):
    """As greedy_answers.answers, for each folder."""
    given = json.dumps([[str(folder), questions] for folder, questions in questions_by_folder.items()])
    command = ["with-transformers-4", sys.executable, ROOT / "tests/support/greedy_answers.py"]
    return json.loads(_run(*command, variables={"HF_HUB_OFFLINE": "1"}, input=given).splitlines()[-1])


class Ollama(Server):
    def create(self, name, model_folder):
        _run("ollama", "create", name, variables=self.own_variables, cwd=model_folder)

    def chat(self, name, messages, **request):
        """The answer, or {"error": ...}."""
        body = json.dumps({"model": name, "messages": messages, "stream": False} | request).encode()
        try:
            with urllib.request.urlopen(f"{self.url}/api/chat", body, timeout=300) as response:
                return json.load(response)
        except urllib.error.HTTPError as refusal:
            return json.load(refusal)


def ollama(folder):
    port = free_port("127.0.0.1")
    own = {"HOME": str(folder), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    own["OLLAMA_MODELS"] = str(folder / "models")
    return Ollama(["ollama", "serve"], "127.0.0.1", port, folder, {}, own, "/", INSTALLER).start()


class LlamaCpp(Server):
    def post(self, path, **request):
        with urllib.request.urlopen(f"{self.url}/{path}", json.dumps(request).encode(), timeout=300) as response:
            return json.load(response)


def convert_to_gguf(model_folder, file):
    converter = shutil.which("convert_hf_to_gguf.py", path=search_path(INSTALLER))
    _run(sys.executable, converter, model_folder, "--outfile", file, variables={"HF_HUB_OFFLINE": "1"})
    return file


def llama_cpp(file, *options):
    port = free_port("127.0.0.1")
    command = ["llama-server", "--model", file, "--temp", "0", "--host", "127.0.0.1", "--port", port, "--offline"]
    command = list(map(str, [*command, "--threads", 2, *options]))
    return LlamaCpp(
        command, "127.0.0.1", port, file.parent, {}, {"HOME": str(file.parent)}, installer=INSTALLER
    ).start()
