# NOvA 2020 with a reactor prior on θ13. Real data, and an approximate model: see docs/experiments.md.
include: parts/nova.yaml

parameters:
  sin2_theta12: {fixed_at: 0.307}
  sin2_theta13: {gaussian: {mean: 0.0218, sigma: 0.0007}}
  sin2_theta23: {value: 0.57, bounds: [0.3, 0.7]}
  dm2_21: {fixed_at: 7.53e-5}
  dm2_32: {value: 2.4e-3, abs_bounds: [2e-3, 3e-3]}
  delta_cp: {value: 0.82 * pi, periodic: [0, 2 * pi]}
