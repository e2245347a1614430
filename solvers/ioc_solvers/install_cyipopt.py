"""Builds cyipopt against the IPOPT inside the CasADi wheel: `python -m ioc_solvers.install_cyipopt`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import casadi as ca


def main() -> int:
    missing = [tool for tool in ("cc", "pkg-config") if shutil.which(tool) is None]
    if sys.platform != "linux" or missing:
        print(
            "This build needs Linux, a C compiler and pkg-config (Debian: apt install gcc pkg-config). "
            "Otherwise use `conda install -c conda-forge cyipopt`.",
            file=sys.stderr,
        )
        return 1
    home = Path(ca.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        # The ipopt.pc that CasADi ships points to the machine where the wheel was built.
        (Path(folder) / "casadi").symlink_to(home)  # a path without spaces, which the build would split on
        (Path(folder) / "ipopt.pc").write_text(
            "Name: ipopt\nDescription: IPOPT from the CasADi wheel\nVersion: 3.14\n"
            f"Cflags: -I{folder}/casadi/include/coin-or\nLibs: -L{folder}/casadi -lipopt\n"
        )
        search = "-Wl,-rpath,$ORIGIN/../casadi -Wl,-rpath,$ORIGIN/casadi"
        environment = {**os.environ, "PKG_CONFIG_PATH": folder, "LDFLAGS": search}
        command = [sys.executable, "-m", "pip", "install", "--no-cache-dir", "--no-binary", "cyipopt", "cyipopt>=1.7"]
        return subprocess.run(command, env=environment, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
