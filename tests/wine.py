"""Run the tests with Windows' Python under Wine: `python -m tests.wine [PYTEST ARGUMENT...]`.

Python and the libraries are cached. Each run has a new Windows profile and no network, and tests
the wheel of this checkout.
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import tomllib
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parent.parent
VERSION = "3.11"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "storemend-wine")
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def program(*names, hint):
    where = f"{os.environ['PATH']}:/usr/lib/wine"  # Debian keeps Wine's programs off the PATH.
    found = filter(None, (shutil.which(name, path=where) for name in names))
    return next(found, None) or sys.exit(f"{names[0]} is missing: {hint}")


def drive_z(path):
    return f"Z:{path}".replace("/", "\\")


def windows_python():
    """conda-forge's build, which brings Microsoft's C runtime, with our dependencies."""
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    needs += ["pip", "pytest", "pytest-xdist", "colorama"]  # pip on Linux would leave out the last.
    folder = CACHE / hashlib.sha256(repr((VERSION, needs)).encode()).hexdigest()[:12]
    if not (folder / "complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        mamba = program("micromamba", hint="see mamba.readthedocs.io")
        source = ("--platform", "win-64", "--override-channels", "--channel", "conda-forge")
        places = ("--root-prefix", CACHE / "mamba", "--prefix", folder)
        subprocess.run([mamba, "create", "-qy", *source, *places, f"python={VERSION}"], check=True)
        wheels = ("--platform=win_amd64", f"--python-version={VERSION}", "--only-binary=:all:")
        target = ("--upgrade", "--target", folder / "Lib/site-packages")
        subprocess.run([*PIP, "install", *wheels, *target, *needs], check=True)
        (folder / "complete").touch()
    return folder


def wheel_in(scratch):
    junk = shutil.ignore_patterns(".git", ".venv", ".*_cache", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, scratch / "checkout", ignore=junk)
    subprocess.run([*PIP, "wheel", "--no-deps", "-w", scratch, scratch / "checkout"], check=True)
    return next(scratch.glob("*.whl"))


@contextmanager
def wine(scratch, python):
    """Yields a function that runs a Windows program, and returns its exit code."""
    loader, server = (
        program(f"{name}64", name, hint="apt install wine64") for name in ("wine", "wineserver")
    )
    environment = {
        "HOME": str(scratch),
        "USER": "tester",
        "LC_ALL": "C.UTF-8",
        "WINEPREFIX": str(scratch / "prefix"),
        "WINEDEBUG": "-all",
        "WINEPATH": drive_z(python / "Library/bin"),
        # No dialogs that offer downloads. Wine's own C runtime would hide the harm of text mode.
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;winemenubuilder.exe=;ucrtbase=n,b",
    }
    offline = ["unshare", "--net", *(["--map-current-user"] if os.getuid() else [])]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | {"env": environment}

    def run(*words):
        # Python fails to start there if one of its streams is a plain file.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        line = [*offline, loader, *words]
        with subprocess.Popen(line, env=environment, cwd=scratch / "checkout", **pipes) as child:
            try:
                while said := child.stdout.read1():
                    os.write(sys.stdout.fileno(), said)
            except BaseException:
                child.kill()
                raise
        return child.returncode

    (scratch / "prefix").mkdir()
    subprocess.run([*offline, server, "--persistent"], check=True, **quiet)
    try:
        subprocess.run([*offline, loader, "winecfg", "-v", "win10"], check=True, **quiet)
        yield run
    finally:
        for flag in ("--kill", "--wait"):
            subprocess.run([server, flag], check=False, **quiet)


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that Wine is stopped too.
    python = windows_python()
    with tempfile.TemporaryDirectory() as name:
        wheel = drive_z(wheel_in(scratch := Path(name)))
        venv, inside = drive_z(scratch / "venv"), scratch / "venv/Scripts/python.exe"
        with wine(scratch, python) as run:
            sys.exit(
                run(
                    python / "python.exe",
                    "-m",
                    "venv",
                    "--without-pip",
                    "--system-site-packages",
                    venv,
                )
                or run(inside, "-m", "pip", "install", "-q", "--no-index", "--no-deps", wheel)
                or run(inside, "-m", "pytest", "-q", *sys.argv[1:])
            )


if __name__ == "__main__":
    main()
