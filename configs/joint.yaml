# NOvA, IceCube DeepCore and Daya Bay together. Real data: see docs/experiments.md.
# The oscillation parameters are declared once and flat, so that the reactor constraint counts once.
include: [parts/nova.yaml, parts/deepcore.yaml]

parameters:
  sin2_theta12: {fixed_at: 0.307}
  sin2_theta13: {value: 0.0218, bounds: [0.016, 0.028]}    # within Daya Bay's table, as is the splitting
  sin2_theta23: {value: 0.55, bounds: [0.3, 0.7]}
  dm2_21: {fixed_at: 7.53e-5}
  dm2_32: {value: 2.42e-3, abs_bounds: [2.11e-3, 2.88e-3]}
  delta_cp: {value: 0.82 * pi, periodic: [0, 2 * pi]}

measurements:
  daya_bay: {function: ../samples/daya_bay.py:Surface, options: {folder: DATA}}

sampler: {chains: 2, target_ess: 1000}
