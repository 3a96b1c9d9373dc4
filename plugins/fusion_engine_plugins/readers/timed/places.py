"""The one rule, for timed tables and for bags, that tells a field about where or when from one about what.

From such a field a model would learn where the snow was, and not what snow feels like.
"""

import re

from fusion_engine_plugins.readers.timed.streams import key

_ANYWHERE = re.compile(
    r"(^|_)(pose|orientation|quaternion|lat|latitude|lon|lng|longitude|altitude|utm|easting|northing|"
    r"[hvpg]dop|satellites?|heading|yaw|azimuth|compass|magnetic|magnetometer|covariance|battery|"
    r"seq|sequence|counter|ticks?|encoder|odometer|id|stamp|timestamp|nanosec|uptime)(_|$)"
)
# These count as a whole name, or before an axis: dew_point, valve_position and bearing_temperature are real.
_ALONE = re.compile(
    r"((\w+_)?(position|point|translation|rotation|mag|mag_field)(?=_[xyzw](_|$))\w+|"
    r"position|point|translation|rotation|mag|alt|zone|bearing|variance|count|index|time|sec|status|layout|"
    r"charge|capacity|percentage)"
)
_CHANGE = re.compile(r"(^|_)(rate|speed|velocity)(_|$)")


def tells_where_or_when(name: str) -> bool:
    """Whether a column, or a field with its dotted path, is named for a place, a bearing or a clock."""
    parts = [key(part) for part in re.sub(r"[(\[].*?[)\]]", "", name).split(".")]
    if _CHANGE.search(parts[-1]):
        return False
    return bool(_ANYWHERE.search(key(name)) or any(map(_ALONE.fullmatch, parts)))
