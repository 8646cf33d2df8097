"""Sizes past which a request is refused at once. ``docs/commands.md`` lists them."""

MAX_EXAMPLES = 100_000
MAX_LENGTH = 1_048_576
MAX_MODULUS = 512
MAX_ROWS = 50_000_000
MAX_SEED = 2**32 - 1
MAX_CONFIG_BYTES = 1 << 20
MAX_TRAINED_PARAMETERS = 2_000_000_000
MAX_TEXT_BYTES = 4_000_000_000
