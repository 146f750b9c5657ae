# The unitarity-triangle fit of 2002, after Ciuchini et al., hep-ph/0012308. See docs/methods/utfit.md.
parameters:                       # all priors are flat; rho and eta are the barred ones
  rho: {value: 0.18, bounds: [-1, 1]}
  eta: {value: 0.35, bounds: [0, 1]}
  lam: {value: 0.221, bounds: [0.201, 0.241]}
  Vcb: {value: 0.0406, bounds: [0.0254, 0.0554]}
  mt: {value: 167, bounds: [117, 217]}            # GeV
  F: {value: 0.23, bounds: [0.001, 0.68]}         # f_Bd √B_Bd, in GeV
  xi: {value: 1.18, bounds: [0.48, 1.88]}
  BK: {value: 0.87, bounds: [0.001, 2.77]}
  mc: {value: 1.3, bounds: [0.3, 2.3]}            # GeV
  eta1: {value: 1.38, bounds: [-3.92, 6.68]}
  eta3: {value: 0.47, bounds: [0.07, 0.87]}

derived:                          # the formulas and their constants are from memory
  Rt2: (1 - rho)^2 + eta^2
  xt: (mt / 80.42)^2
  xc: (mc / 80.42)^2
  St: (4*xt - 11*xt^2 + xt*xt^2) / (4 * (1 - xt)^2) - 3 * xt*xt^2 * log(xt) / (2 * (1 - xt) * (1 - xt)^2)
  Sct: xc * (log(xt / xc) - 3*xt / (4 * (1 - xt)) - 3 * xt^2 * log(xt) / (4 * (1 - xt)^2))
  Vub: Vcb * lam / (1 - lam^2 / 2) * sqrt(rho^2 + eta^2)
  # GF² mW² / 6π² × ηB / ħ, then the rest; in 1/ps
  mixing: 1.16639e-5^2 * 80.42^2 / (6 * pi^2) * 0.55 / 6.58212e-13 * St * Vcb^2 * F^2
  dmd: mixing * 5.2794 * lam^2 * Rt2
  dms: mixing * 5.3696 * xi^2 * (1 - lam^2 / 2)^2
  epsK: 3.84e4 * BK * Vcb^2 * lam^2 * eta * (-eta1 * xc + 0.574 * St * Vcb^2 * (1 - rho) + eta3 * Sct)
  sin2beta: 2 * eta * (1 - rho) / Rt2
  gamma_deg: atan2(eta, rho) * 180 / pi

measurements:
  # published by UTfit
  sin2beta: {of: sin2beta, gaussian: {mean: 0.762, sigma: 0.064}}
  lam: {of: lam, gaussian: {mean: 0.221, sigma: 0.002}}
  Vcb_excl: {of: Vcb, gaussian: {mean: 0.0421, sigma: 0.0021}}
  Vcb_incl: {of: Vcb, gaussian_flat: {mean: 0.0404, sigma: 0.0007, half_width: 0.0008}}
  Vub_excl: {of: Vub, gaussian_flat: {mean: 0.00325, sigma: 0.00029, half_width: 0.00055}}
  Vub_incl: {of: Vub, gaussian_flat: {mean: 0.00409, sigma: 0.00046, half_width: 0.00036}}
  dmd: {of: dmd, gaussian: {mean: 0.494, sigma: 0.007}}
  mt: {of: mt, gaussian: {mean: 167, sigma: 5}}
  F: {of: F, gaussian_flat: {mean: 0.23, sigma: 0.03, half_width: 0.015}}
  xi: {of: xi, gaussian_flat: {mean: 1.18, sigma: 0.03, half_width: 0.04}}
  BK: {of: BK, gaussian_flat: {mean: 0.87, sigma: 0.06, half_width: 0.13}}
  # from memory
  epsK: {of: epsK, gaussian: {mean: 0.00228, sigma: 1.9e-5}}
  mc: {of: mc, gaussian: {mean: 1.3, sigma: 0.1}}
  eta1: {of: eta1, gaussian: {mean: 1.38, sigma: 0.53}}
  eta3: {of: eta3, gaussian: {mean: 0.47, sigma: 0.04}}
  # invented; a likelihood ratio that tends to 1, and so no prior
  dms: {of: dms, table: {rows: utfit-dms.csv, holds: log_density, beyond: hold}}

sampler: {chains: 4, target_ess: 5000, seed: 1}
