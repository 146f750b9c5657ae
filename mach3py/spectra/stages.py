"""The stages of a prediction, as bits. A stage runs again only if a parameter that feeds it has changed."""

SHIFT = 1  # which bin each event is in
WEIGHT = 2  # norms, responses and weight functions
OSCILLATION = 4
GENERATOR = 8
PROPAGATION = 16  # through the Earth; θ23 and δ do not feed it
ALL = 31
BACKWARD = 32  # with a stage, asks plug-ins for their adjoints
PIECES = 64  # with either, asks the threads of a chain to run the pieces of its samples
