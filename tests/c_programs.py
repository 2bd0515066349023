"""Builds and runs C programs in the current folder."""

import subprocess
from pathlib import Path

C99 = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
VALGRIND = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=all"]
PRELUDE = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define CHECK(x) if (!(x)) { fprintf(stderr, "line %d: %s\\n", __LINE__, #x); exit(1); }
"""


def run_c(body, *libraries, compiler=C99, prefix=(), flags=("-pthread",)):
    """Build a program of the libraries and a `main` with this body, and return what it writes."""
    includes = "".join(f'#include "{Path(library).stem}.h"\n' for library in libraries)
    Path("main.c").write_text(f"{PRELUDE}{includes}int main(void) {{\n{body}\nreturn 0;\n}}\n")
    search = ["-Wl,-rpath,."] if any(library.endswith(".so") for library in libraries) else []
    subprocess.run([*compiler, "main.c", "-x", "none", *libraries, "-lm", *flags, *search], check=True)
    return subprocess.run([*prefix, "./a.out"], check=True, stdout=subprocess.PIPE).stdout
