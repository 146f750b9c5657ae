"""The run loop: chains in parallel, stopping rules and checkpoints."""
