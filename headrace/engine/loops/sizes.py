"""When a loop is split into shards, and how large they are."""

import math

SHARD_FUNCTION = "loop-shard"
MOST_ITEMS = 9_999_999
LONGEST_UNSHARDED = 100
LEAF = 100
"""The most items that a shard runs itself."""
SEQUENTIAL_LEAF = 25
"""Items that run one by one take a turn each, so their histories are kept shorter."""
ACTIONS_BEFORE_SHARDING = 300
"""Past this many in one history, even a short loop moves its remaining items to a shard."""
WORTH_A_SHARD = 4
_WIDTH = 16


def leaf_size(limit: int) -> int:
    return SEQUENTIAL_LEAF if limit < 4 else LEAF


def shard_size(count: int, offset: int, leaf: int) -> int:
    """How many of `count` items the shard takes that starts at `offset`."""
    # An `until` may end at any time, so its shards start small and double.
    wanted = offset if count == MOST_ITEMS else count / _WIDTH
    return max(1, math.ceil(wanted / leaf)) * leaf
