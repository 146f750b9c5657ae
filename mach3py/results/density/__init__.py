"""The density of one or two quantities, by local likelihood in windows that follow its scale and shape.

`axis` chooses the coordinates, `points` condenses the draws, and `tree` proposes `windows` of every size. `selection`
keeps the largest whose `local_fits` the draws do not contradict, and `blend` joins their fits. `estimate` puts the
result on a `grid`, and measures its level sets on held-out draws.
"""
