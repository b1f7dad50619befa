"""`make install`. packaging/tests builds programs against the same layout."""

import os
import subprocess

from harness import ROOT


def test_install_stages_the_prefix_under_destdir(tmp_path):
    places = ["PREFIX=/opt/herdgate", f"DESTDIR={tmp_path}"]
    profile = f"INSTALL_PROFILE={os.environ['PROFILE']}"
    subprocess.run(["make", "install", *places, profile], cwd=ROOT, check=True)
    for name in ["include/herdgate.hpp", "lib/libherdgate.so", "lib/pkgconfig/herdgate.pc"]:
        assert (tmp_path / "opt/herdgate" / name).is_file()
    command = [tmp_path / "opt/herdgate/bin/herdgate", "--version"]
    assert subprocess.check_output(command, text=True).startswith("herdgate ")
