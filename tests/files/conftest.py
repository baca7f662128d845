import json

import pytest


@pytest.fixture
def typed(tmp_path):
    """Writes a program file as one would type it, and returns its path."""

    def write(variables, ops, **header):
        document = {"format": "opdef", "version": 1, **header, "blocks": [{"vars": variables, "ops": ops}]}
        path = tmp_path / "typed.json"
        path.write_text(json.dumps(document, indent=1, ensure_ascii=False), encoding="utf-8")
        return path

    return write
