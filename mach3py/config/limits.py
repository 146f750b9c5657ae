"""The sizes past which a config is refused at once. docs/inputs.md states them."""

MAX_BYTES = 50_000_000  # of one YAML file
MAX_ITEMS = 3_000_000  # keys, values and brackets in one
MAX_NESTING = 50
MAX_COPIED = 5_000_000  # characters that its aliases stand for
MAX_INCLUDE_DEPTH = 32
MAX_INCLUDES = 1000
MAX_PARAMETERS = 100_000
MAX_LENGTH = 20_000  # of an expression
MAX_DEPTH = 150
MAX_OPERATIONS = 100_000  # with the names of other expressions written out
MAX_DEFINITIONS = 50  # in a row, each in terms of the next
MAX_EQUAL_BINS = 1_000_000  # of `linear` and `log`
