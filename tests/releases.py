"""Earlier releases, built from git's history. Their shipped models represent users' models."""

import io
import os
import shutil
import subprocess
import sys
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
from filelock import FileLock

COMMITS = {"0.1.0": "1112747", "0.2.0": "aac502b", "0.3.0": "8ee0218"}
# The .pyx files of 0.3.0 only add a function to the earlier ones, so one compilation serves all.
KERNEL_DONORS = {"0.1.0": "0.3.0", "0.2.0": "0.3.0"}
REPOSITORY = Path(__file__).parents[1]
CACHE_DIRECTORY = REPOSITORY / "build/releases" / sys.implementation.cache_tag
SOURCE_DIRECTORIES = ("service", "models", "core_cython")


def extract_released_model(version, name, directory):
    return extract_release(version, f"models/boxscout_models/weights/{name}", directory)


def extract_release(version, path, directory):
    """Write the tree at ``path`` of a release to ``directory``. Never skips in CI."""
    command = ["git", "archive", "--format=zip", "-0", f"{COMMITS[version]}:{path}"]
    process = subprocess.run(command, capture_output=True, cwd=REPOSITORY)
    if process.returncode:
        stop_test = pytest.fail if os.environ.get("CI") else pytest.skip
        stop_test(f"release {version} needs the full git history: {process.stderr.decode()}")
    zipfile.ZipFile(io.BytesIO(process.stdout)).extractall(directory)
    return directory


def build_release(version):
    """Return the root of a release with compiled kernels. The build is cached."""
    root = CACHE_DIRECTORY / version
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{root}.lock"):
        if not (root / "built").exists():
            extract_release(version, "", root)
            if version in KERNEL_DONORS:
                donor = build_release(KERNEL_DONORS[version])
                for module in donor.glob(f"core_cython/**/*{EXTENSION_SUFFIXES[0]}"):
                    shutil.copy(module, root / module.relative_to(donor))
            else:
                # -O0 compiles several times faster, and floating-point results are the same.
                setup_script = root / "setup.py"
                setup_script.write_text(setup_script.read_text().replace('"-O3"', '"-O0"'))
                command = [sys.executable, setup_script, "--quiet", "build_ext", "--inplace"]
                subprocess.run(command, cwd=root, check=True)
            # Otherwise the release would report the installed version as its own.
            metadata = root / f"service/boxscout-{version}.dist-info/METADATA"
            metadata.parent.mkdir(exist_ok=True)
            metadata.write_text(f"Metadata-Version: 2.4\nName: boxscout\nVersion: {version}\n")
            (root / "built").touch()
    return root


def run_release(version, *arguments, status=0):
    """Run Python with a release's packages (the working tree's for None), and return stdout."""
    root = build_release(version) if version else REPOSITORY
    python_path = os.pathsep.join(str(root / name) for name in SOURCE_DIRECTORIES)
    process = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": python_path},
        capture_output=True,
        text=True,
    )
    assert process.returncode == status, process.stderr
    return process.stdout
