"""A real Ollama that serves SmolLM2-135M-Instruct as `smol`."""

import subprocess
from contextlib import contextmanager
from pathlib import Path
from shutil import copytree, rmtree

import pytest
from huggingface_hub import snapshot_download
from support.programs import clean_env, free_port, program, running

# ChatML, the form the model was trained on. Ollama refuses tools unless the template mentions them.
MODELFILE = '''FROM ./weights
TEMPLATE """{{ if .Tools }}<|im_start|>system
Functions on offer:{{ range .Tools }}
{{ json .Function }}{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}
{{- range .ToolCalls }}<call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}</call>
{{- end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER temperature 0
PARAMETER num_predict 16
PARAMETER num_thread 1
'''


@contextmanager
def ollama(home):
    """Run the server in `home` and yield its URL. The model is not loaded yet, and its replies end at 16 tokens."""
    binary, home = program("ollama"), Path(home)
    weights = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.safetensors", "[cgst]*.json"])
    address = f"127.0.0.1:{free_port()}"
    settings = {"OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    with running([binary, "serve"], home, ready_url=f"http://{address}/api/version", **settings):
        # Ollama does not follow the download cache's links.
        copytree(weights, home / "weights")
        (home / "Modelfile").write_text(MODELFILE)
        create = [binary, "create", "smol", "-f", "Modelfile"]
        done = subprocess.run(create, cwd=home, env=clean_env(home, **settings), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        rmtree(home / "weights")
        try:
            yield f"http://{address}"
        finally:
            rmtree(home / ".ollama")  # Half a gigabyte, which pytest would keep for three runs.


@pytest.fixture(scope="session")
def ollama_url(tmp_path_factory):
    """One server for the whole session. Import this fixture in a conftest.py."""
    with ollama(tmp_path_factory.mktemp("ollama")) as url:
        yield url
