"""The clients of docs/exporting.md, as they are printed there."""

import re

from tests.support import REPO

PAGE = (REPO / "docs/exporting.md").read_text(encoding="utf-8")
CLIENTS = dict(re.findall(r"^### ([^\n]+)\n(?:(?!^#).)*?```python\n(.*?)```", PAGE, re.M | re.S))


def run_client(heading, line="", yours=""):
    """Its variables, once it has run. ``yours`` replaces a ``line`` that users are to change."""
    assert line in CLIENTS[heading]
    exec(CLIENTS[heading].replace(line, yours), variables := {})
    return variables
