"""The kinds of event that follow a pull. Stored sums are keyed by these numbers."""

PULL = 0  # no signal, but it stands beside them where pulls are counted too
SHORT = 1
LONG = 2  # before any refund
REFUND = 3  # what has been taken back from a pull's long reward
VOID = 4

REWARDS = {SHORT: "short", LONG: "long"}  # the signals that users post, in the order in which they come
