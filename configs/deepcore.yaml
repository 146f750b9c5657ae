# IceCube DeepCore's measurement of νμ disappearance, in the normal ordering. Real data: see docs/experiments.md.
include: parts/deepcore.yaml

parameters:
  sin2_theta12: {fixed_at: sin(33.48 * pi / 180) ^ 2}
  sin2_theta13: {gaussian: {mean: sin(8.5 * pi / 180) ^ 2, sigma: 0.001046}, bounds: [0.01865, 0.02501]}    # 8.5° ± 0.205°
  sin2_theta23: {value: sin(42.3 * pi / 180) ^ 2, bounds: [0.265, 0.735]}
  dm2_21: {fixed_at: 7.5e-5}
  dm2_32: {value: 2.382e-3, bounds: [1e-3, 7e-3]}
  delta_cp: {fixed_at: 0}

sampler: {chains: 2, target_ess: 1000}
