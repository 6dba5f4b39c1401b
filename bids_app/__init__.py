"""The command line: finding and pairing scans, running workflows, reports, and the demo."""

from .. import interfaces as interfaces  # Keeps Nipype offline, before anything here imports it.
