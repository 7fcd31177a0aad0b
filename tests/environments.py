"""Builds environments as other people have them, outside the checkout, and runs things in them."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

NOBODY = 65534
_FOR_DOWNLOADS = ("PIP_", "SSL_", "REQUESTS_CA", "CURL_CA", "CONDA_", "MAMBA_", "HTTP", "NO_PROXY")


def micromamba():
    return shutil.which("micromamba") or pytest.skip("needs micromamba on PATH")


class Stranger:
    """An ordinary user, whose home has spaces in its path, and who has no CUDA toolkit."""

    def __init__(self, home):
        self.home, self.bin = home, home / "env/bin"
        self.environment = {
            name: value for name, value in os.environ.items() if name.upper().startswith(_FOR_DOWNLOADS)
        }
        self.environment |= {"HOME": str(home), "PATH": f"{self.bin}:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.environment |= {"PIP_NO_COMPILE": "0", "PIP_NO_CACHE_DIR": "1"}  # pip reads the first as "compile = no"
        self.identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}

    def start(self, *command, **options):
        options = {"cwd": self.home, "env": self.environment, "text": True, **self.identity, **options}
        return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)

    def run(self, *command, status=0, **options):
        process = self.start(*command, **options)
        output = process.communicate()[0]
        assert process.returncode == status, output[-4000:]
        return output

    def give(self, path):
        if self.identity:
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", path], check=True)
        return path

    def write(self, name, text):
        (self.home / name).write_text(text)
        return self.give(self.home / name)

    def pip(self, *arguments):
        return self.run(self.bin / "python", "-m", "pip", *arguments)


@contextlib.contextmanager
def stranger(python):
    """With a new virtual environment of that version of Python."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        command = [micromamba(), "create", "--yes", "--quiet", "--always-copy", "--channel", "conda-forge", "--prefix"]
        subprocess.run([*command, f"{folder}/python", f"python={python}"], check=True, capture_output=True)
        (home := Path(folder, "a home with spaces")).mkdir()
        user = Stranger(home)
        user.give(home)
        user.run(f"{folder}/python/bin/python", "-m", "venv", home / "env")
        yield user
