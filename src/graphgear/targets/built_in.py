"""The targets that have a name."""

from collections.abc import Mapping
from types import MappingProxyType

from graphgear.errors import UsageError
from graphgear.targets.nncase import NNCASE
from graphgear.targets.qnn import QNN
from graphgear.targets.rknn import RKNN
from graphgear.targets.target import Target

TARGETS: Mapping[str, Target] = MappingProxyType({target.name: target for target in (QNN, RKNN, NNCASE)})


def find_target(given: str | Target) -> Target:
    if isinstance(given, Target):
        return given
    if not isinstance(given, str) or given not in TARGETS:
        raise UsageError(
            f'there is no target "{given}"', fix=f"Choose from: {', '.join(TARGETS)}. Or pass a graphgear.Target."
        )
    return TARGETS[given]
