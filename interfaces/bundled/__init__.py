"""The models that come with the package, laid out as a ``models`` folder."""

from pathlib import Path

FOLDER = Path(__file__).resolve().parent
