# Is θ13 zero? Three reactor results of 2012, after Bergström, arXiv:1205.4404. See docs/methods/evidence.md.
parameters:
  theta13: {value: 0.15, bounds: [0, pi/2], prior: {flat_in: sin(2 * theta13)^2}}

derived:
  sin2_theta13: sin(theta13)^2
  x: sin(2 * theta13)^2           # all that reactors see, so θ13 and π/2 - θ13 fit equally well

measurements:                     # published; statistical and systematic errors are added in quadrature
  double_chooz: {of: x, gaussian: {mean: 0.086, sigma: sqrt(0.041^2 + 0.030^2)}}
  daya_bay: {of: x, gaussian: {mean: 0.092, sigma: sqrt(0.016^2 + 0.005^2)}}
  reno: {of: x, gaussian: {mean: 0.113, sigma: sqrt(0.013^2 + 0.019^2)}}

sampler: {chains: 4, target_ess: 5000, seed: 1}
