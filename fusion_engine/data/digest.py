"""Names for settings and other small facts."""

import hashlib
import json
from typing import Any


def digest(facts: Any) -> str:
    """Return a name for JSON facts that changes whenever they do."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()
