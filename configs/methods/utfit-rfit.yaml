# utfit.yaml with Rfit's plateaus in place of the convolutions. See docs/methods/utfit.md.
include: utfit.yaml
measurements:
  Vcb_incl: {gaussian_flat: null, plateau: {mean: 0.0404, sigma: 0.0007, half_width: 0.0008}}
  Vub_excl: {gaussian_flat: null, plateau: {mean: 0.00325, sigma: 0.00029, half_width: 0.00055}}
  Vub_incl: {gaussian_flat: null, plateau: {mean: 0.00409, sigma: 0.00046, half_width: 0.00036}}
  F: {gaussian_flat: null, plateau: {mean: 0.23, sigma: 0.03, half_width: 0.015}}
  xi: {gaussian_flat: null, plateau: {mean: 1.18, sigma: 0.03, half_width: 0.04}}
  BK: {gaussian_flat: null, plateau: {mean: 0.87, sigma: 0.06, half_width: 0.13}}
