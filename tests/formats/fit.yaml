# The simulated fit of the runs beside it. Like them, it must not change.
parameters:
  sin2_theta12: {fixed_at: 0.307}
  sin2_theta13: {fixed_at: 0.022}
  sin2_theta23: {value: 0.55, bounds: [0.3, 0.7]}
  dm2_21: {fixed_at: 7.53e-5}
  dm2_32: {value: 2.45e-3, abs_bounds: [2e-3, 3e-3]}
  delta_cp: {value: -1.6, periodic: [-pi, pi]}
  flux: {gaussian: {mean: 1, sigma: 0.1}, bounds: [0, .inf]}
samples:
  far:
    events: {file: events.csv, constants: {flavour_from: 14, flavour_to: 14, is_nc: 0}}
    weight: 50
    bins: {variable: true_energy, edges: [0.3, 0.5, 0.7, 1.1]}
    oscillation: {baseline_km: 295, density_g_cm3: 2.6}
    data: {counts: [50, 4, 50]}
systematics: [{norm: flux}]
derived: {sin_delta: sin(delta_cp)}
sampler: {chains: 2, cores: 1, seed: 1, warmup: 60}
