"""configure takes only the versions of libpg_query whose trees pgproxy reads rightly."""

import subprocess
from pathlib import Path

import pytest

CONFIGURE = Path(__file__).parents[2] / "configure"


def configure(directory, definition):
    """With a pg_query.h of the test's own. Only the header says which version it is."""
    (directory / "pg_query.h").write_text(f"{definition}\n")
    command = [CONFIGURE, "--disable-dependency-tracking", f"CPPFLAGS=-I{directory}"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("number", "major"), [(130008, 13), (140006, 14), (190000, 19)])
def test_other_versions_are_refused(tmp_path, number, major):
    done = configure(tmp_path, f"#define PG_VERSION_NUM {number}")
    assert done.returncode == 1
    assert f"libpg_query is version {major}, and pgproxy needs 15, 16, 17 or 18" in done.stderr


def test_header_with_no_version_is_refused(tmp_path):
    done = configure(tmp_path, "")
    assert done.returncode == 1
    assert "libpg_query is version unknown" in done.stderr


def test_newest_version_is_taken(tmp_path):
    done = configure(tmp_path, "#define PG_VERSION_NUM 180006")
    assert done.returncode == 0, done.stderr
