"""Builds the Cython kernels; everything else is in pyproject.toml."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

ROOT = Path("core_cython")
CHECKED = bool(os.environ.get("BOXSCOUT_BOUNDS_CHECKS"))
# No -march: wheels must run anywhere. Without fused multiply-adds, Arm rounds as x86 does.
FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv", "-ffp-contract=off"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
if CHECKED:
    FLAGS += [*SANITIZERS, "-O1", "-g", "-D_GLIBCXX_ASSERTIONS"]

BUILD_DIRECTORY = "build/checked/cython" if CHECKED else "build/cython"
# Cython's memoryview support is most of each module's code. Here it is compiled only once.
SHARED_MODULE = "boxscout_core._cyutility"
SOURCES = {SHARED_MODULE: "_cyutility.c"} | {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): str(path)
    for path in sorted(ROOT.rglob("*.pyx"))
}

extensions = [
    Extension(
        name,
        [source],
        language=None if name == SHARED_MODULE else "c++",
        extra_compile_args=[] if sys.platform == "win32" else FLAGS,
        extra_link_args=SANITIZERS if CHECKED else [],
    )
    for name, source in SOURCES.items()
]
setup(
    ext_modules=cythonize(
        extensions,
        build_dir=BUILD_DIRECTORY,
        shared_utility_qualified_name=SHARED_MODULE,
        include_path=[str(ROOT)],
        compiler_directives={
            "show_performance_hints": not CHECKED,
            "language_level": 3,
            "boundscheck": CHECKED,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
    options={"build_ext": {"parallel": os.process_cpu_count()}},
)
