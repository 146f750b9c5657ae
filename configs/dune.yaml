# DUNE's far detector as in its Technical Design Report: an Asimov study of simulation. See docs/experiments.md.
parameters:
  sin2_theta12: {value: sin(0.59016) ^ 2, bounds: [0.2, 0.45]}
  sin2_theta13: {value: sin(0.15065) ^ 2, bounds: [0.01, 0.04]}
  sin2_theta23: {value: sin(0.86734) ^ 2, bounds: [0.3, 0.8]}
  dm2_21: {gaussian: {mean: 7.49e-5, sigma: 0.028 * 7.49e-5}}
  dm2_31: {gaussian: {mean: 2.513e-3, sigma: 0.013 * 2.513e-3}, abs_bounds: [2e-3, 3e-3]}
  delta_cp: {value: -pi / 2, periodic: [-pi, pi]}
  density: {gaussian: {mean: 2.848, sigma: 0.02 * 2.848}, bounds: [0, .inf]}
  kt_years: {fixed_at: 140}    # of each beam: 40 kt for 3.5 years
  nue_sig: {gaussian: {mean: 1, sigma: 0.02}, bounds: [0, .inf], group: normalisations}
  nue_sigbar: {gaussian: {mean: 1, sigma: 0.02}, bounds: [0, .inf], group: normalisations}
  numu_sig: {gaussian: {mean: 1, sigma: 0.05}, bounds: [0, .inf], group: normalisations}
  numu_sigbar: {gaussian: {mean: 1, sigma: 0.05}, bounds: [0, .inf], group: normalisations}
  numu_bg: {gaussian: {mean: 1, sigma: 0.05}, bounds: [0, .inf], group: normalisations}
  nue_bg: {gaussian: {mean: 1, sigma: 0.05}, bounds: [0, .inf], group: normalisations}
  nue_bgbar: {gaussian: {mean: 1, sigma: 0.05}, bounds: [0, .inf], group: normalisations}
  nutau_bg: {gaussian: {mean: 1, sigma: 0.2}, bounds: [0, .inf], group: normalisations}
  nc_bgdis: {gaussian: {mean: 1, sigma: 0.1}, bounds: [0, .inf], group: normalisations}

measurements:    # the outside constraints on the angles
  theta12: {of: asin(sqrt(sin2_theta12)), gaussian: {mean: 0.59016, sigma: 0.023 * 0.59016}}
  theta13: {of: asin(sqrt(sin2_theta13)), gaussian: {mean: 0.15065, sigma: 0.015 * 0.15065}}
  theta23: {of: asin(sqrt(sin2_theta23)), gaussian: {mean: 0.86734, sigma: 0.041 * 0.86734}}

samples:
  nue_app: &rule
    events: {reader: ../samples/dune.py:rule, options: {folder: DATA, name: nue_app}}
    weight: weight
    bins:
      variable: reco_energy
      edges: [0.5, 0.625, 0.75, 0.875, 1, 1.125, 1.25, 1.375, 1.5, 1.625, 1.75, 1.875, 2, 2.125, 2.25, 2.375, 2.5,
              2.625, 2.75, 2.875, 3, 3.125, 3.25, 3.375, 3.5, 3.625, 3.75, 3.875, 4, 4.125, 4.25, 4.375,
              4.5, 4.625, 4.75, 4.875, 5, 5.125, 5.25, 5.375, 5.5, 5.625, 5.75, 5.875, 6, 6.125, 6.25,
              6.375, 6.5, 6.625, 6.75, 6.875, 7, 7.125, 7.25, 7.375, 7.5, 7.625, 7.75, 7.875, 8, 9, 10,
              12, 14, 16, 18]
    oscillation: {baseline_km: 1284.9, density_g_cm3: density}
    data: {asimov: nominal}
  nuebar_app: {<<: *rule, events: {reader: ../samples/dune.py:rule, options: {folder: DATA, name: nuebar_app}}}
  numu_dis: {<<: *rule, events: {reader: ../samples/dune.py:rule, options: {folder: DATA, name: numu_dis}}}
  numubar_dis: {<<: *rule, events: {reader: ../samples/dune.py:rule, options: {folder: DATA, name: numubar_dis}}}

systematics:
  - {norm: kt_years}
  - {norm: nue_sig, where: uncertainty == 'err_nue_sig'}
  - {norm: nue_sigbar, where: uncertainty == 'err_nue_sigbar'}
  - {norm: numu_sig, where: uncertainty == 'err_numu_sig'}
  - {norm: numu_sigbar, where: uncertainty == 'err_numu_sigbar'}
  - {norm: numu_bg, where: uncertainty == 'err_numu_bg'}
  - {norm: nue_bg, where: uncertainty == 'err_nue_bg'}
  - {norm: nue_bgbar, where: uncertainty == 'err_nue_bgbar'}
  - {norm: nutau_bg, where: uncertainty == 'err_nutau_bg', allow_empty: true}    # the ντ cross sections of the release are 0
  - {norm: nc_bgdis, where: uncertainty == 'err_nc_bgdis'}
