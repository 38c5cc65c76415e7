"""Runs the tests of the NumPy core on Windows, under Wine, or on 64-bit Arm, under QEMU.

    python -m tools.other_platforms windows|arm [pytest's arguments]

It needs a Debian-like x86-64 machine. For Windows, install micromamba and the packages wine, wine64 and
libz-mingw-w64. For Arm, install qemu-user-static. What it fetches stays in build/platforms/.
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON_VERSION = "3.11"
TEST_PACKAGES = [
    "dask[array]",
    "hypothesis",
    "joblib",
    "mpmath",
    "pandas",
    "psutil",
    "pytest-xdist",
    "scipy",
    "sympy",
    "xarray",
]
TESTS = [
    "tests/conformance",
    "tests/formulas",
    "tests/layers/test_arrays.py",
    "tests/numpy_adapter",
    "tests/sturdiness",
]
NO_FRAMEWORKS = "not (jax or keras or onnx or sklearn or tensorflow or torch or triton)"
# Wine 8 has two faults of its own: joblib's pool of workers hangs, and np.exp2(700.0) is infinite.
SELECTIONS = {"windows": f"{NO_FRAMEWORKS} and not (joblib or exp2-float64)", "arm": NO_FRAMEWORKS}


def run(*command):
    subprocess.run(command, check=True)


def install_wheels(folder, platforms, *extra):
    core = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--upgrade",
        "--no-warn-conflicts",
        "--only-binary=:all:",
    ]
    where = ["--target", folder, "--python-version", PYTHON_VERSION, *(f"--platform={p}" for p in platforms)]
    run(*pip, *where, *core, *TEST_PACKAGES, *extra)


def set_up_windows(folder):
    """Returns a shell command that starts Python."""
    home = folder / "python"
    conda = ["--override-channels", "--channel", "conda-forge", "--platform", "win-64"]
    run("micromamba", "create", "--quiet", "--yes", "--prefix", home, *conda, f"python={PYTHON_VERSION}")
    # Later NumPys call functions that Wine 8 lacks. pip does not see which packages only Windows needs.
    install_wheels(home / "Lib/site-packages", ["win_amd64"], "numpy==2.0.*", "colorama", "tzdata")
    libraries = f"/usr/x86_64-w64-mingw32/lib;{home}/Library/bin"  # The first has zlib, which Wine needs.
    settings = f"WINEPREFIX='{folder}/wine' WINEPATH='{libraries}' WINEDEBUG=-all"
    return f"env {settings} wine '{home}/python.exe'"


def set_up_arm(folder):
    """Returns a shell command that starts Python. apt keeps its state in the folder."""
    system, state = folder / "system", folder / "apt"
    for name in "lists", "archives":
        (state / name / "partial").mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    run(*apt, "update")
    run(
        *apt, "install", "--download-only", "--no-install-recommends", f"python{PYTHON_VERSION}", "libstdc++6"
    )
    for package in state.glob("archives/*.deb"):
        run("dpkg", "--extract", package, system)
    install_wheels(
        system / "usr/lib/python3/dist-packages", ["manylinux_2_28_aarch64", "manylinux2014_aarch64"]
    )
    # With -0, sys.executable is the script that holds this command, so tests can start other interpreters.
    emulator = f"qemu-aarch64-static -cpu neoverse-n1 -L '{system}' -0 \"$0\""
    return f"env PYTHONHOME='{system}/usr' {emulator} '{system}/usr/bin/python{PYTHON_VERSION}'"


def main(platform, *arguments):
    folder = ROOT / "build/platforms" / platform
    python = folder / "run-python"
    if not python.exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = {"windows": set_up_windows, "arm": set_up_arm}[platform](folder)
        python.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        python.chmod(0o755)
    pytest = [
        python,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        SELECTIONS[platform],
        *(arguments or TESTS),
    ]
    drive = "Z:" if platform == "windows" else ""  # Where Wine shows this machine's files.
    environment = os.environ | {"PYTHONPATH": f"{drive}{ROOT}/src"}
    # Under Wine, Python cannot start if one of its streams is a file.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(pytest, cwd=ROOT, env=environment, **pipes) as tests:
        while output := tests.stdout.read1():
            os.write(sys.stdout.fileno(), output)
    return tests.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
