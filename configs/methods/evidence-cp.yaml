# Is CP conserved? evidence.yaml with two invented measurements. See docs/methods/evidence.md.
include: evidence.yaml
parameters:
  delta_cp: {value: -2.5, periodic: [-pi, pi]}

measurements:
  # Other data rule out θ13 > π/4. That is a likelihood of 0 there; a bound would renormalise the prior.
  first_octant: {log_likelihood: log(theta13 < pi/4)}
  # invented
  neutrinos: {of: x * (1 + 0.2 * cos(delta_cp) - 0.3 * sin(delta_cp)), gaussian: {mean: 0.088, sigma: 0.014}}
  antineutrinos: {of: x * (1 + 0.2 * cos(delta_cp) + 0.3 * sin(delta_cp)), gaussian: {mean: 0.064, sigma: 0.016}}
