"""Real servers on loopback, each in a process of its own."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def _running(command, port, log, route="/health", env=None):
    """Until it ends with its children. It is ready once the ``route`` answers."""
    with log.open("w") as file:
        server = subprocess.Popen(command, stdout=file, stderr=file, env=env, process_group=0)
    try:
        while server.poll() is None:
            with suppress(httpx.HTTPError):
                if httpx.get(f"http://127.0.0.1:{port}{route}").is_success:
                    break
            time.sleep(0.1)
        assert server.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def llama_server(model, alias, key, context=512, slots=1):
    flags = (
        f"--host 127.0.0.1 --port {(port := _free_port())} -c {context * slots} -np {slots} -t 1"
    )
    flags += f" --alias {alias} --api-key {key}"
    flags += " --repeat-penalty 2 --presence-penalty 1"  # Requests must turn these off.
    return _running(["llama-server", "-m", model, *flags.split()], port, model.with_suffix(".log"))


@contextmanager
def ollama_server(home, modelfiles):
    """With a model of each name. All that it writes goes into ``home``."""
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_NO_CLOUD": "1"}
    env["OLLAMA_HOST"] = f"127.0.0.1:{(port := _free_port())}"
    with _running(["ollama", "serve"], port, home / "ollama.log", "/api/version", env) as url:
        for name, text in modelfiles.items():
            (file := home / "Modelfile").write_text(f"{text}\nPARAMETER num_thread 1\n")
            create = ["ollama", "create", name, "-f", file]
            subprocess.run(create, env=env, check=True, capture_output=True)
        yield url


def transformers_server(model, home):
    """Its cache of the Hub is an empty folder in ``home``."""
    (home / "hub").mkdir()
    env = os.environ | {"HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
    env |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    flags = f"--host 127.0.0.1 --port {(port := _free_port())} --device cpu --dtype float32"
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model]
    return _running([*command, *flags.split()], port, home / "transformers.log", env=env)
