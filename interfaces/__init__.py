"""One Nipype interface for each step: read files, call `pipeline`, write files."""

import os

os.environ.setdefault("NIPYPE_NO_ET", "1")  # Nipype reads this on import, and would otherwise call home.
