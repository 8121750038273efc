import os
from pathlib import Path

# Builds are kept with the checkout, not in the user's cache.
os.environ.setdefault("ASCFUSE_CACHE_DIR", str(Path(__file__).parents[2] / "target/tmp/python-cache"))
