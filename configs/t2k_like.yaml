# A T2K-like fit of simulated events. The inputs are invented: see t2k_like.py.
parameters:
  sin2_theta12: {gaussian: {mean: 0.307, sigma: 0.013}, group: oscillation}
  sin2_theta13: {value: 0.022, bounds: [0, 0.1], group: oscillation}
  sin2_theta23: {value: 0.56, bounds: [0.3, 0.7], group: oscillation}
  dm2_21: {fixed_at: 7.53e-5, group: oscillation}
  dm2_32: {value: 2.49e-3, abs_bounds: [2e-3, 3e-3], group: oscillation}    # both orderings
  delta_cp: {value: -1.9, periodic: [-pi, pi], group: oscillation}

  flux_fhc: {size: 3, gaussian: {mean: 1, sigma: [0.08, 0.06, 0.09]}, bounds: [0, .inf], group: flux}
  flux_rhc: {size: 3, gaussian: {mean: 1, sigma: [0.08, 0.06, 0.09]}, bounds: [0, .inf], group: flux}

  mec_norm: {gaussian: {mean: 1, sigma: 0.3}, bounds: [0, .inf], group: xsec}
  res_norm: {gaussian: {mean: 1, sigma: 0.15}, bounds: [0, .inf], group: xsec}
  nc_norm: {gaussian: {mean: 1, sigma: 0.3}, bounds: [0, .inf], group: xsec}
  nue_norm: {gaussian: {mean: 1, sigma: 0.03}, bounds: [0, .inf], group: xsec}
  axial_mass: {gaussian: {mean: 0, sigma: 1}, bounds: [-3, 3], group: xsec}
  mec_shape: {gaussian: {mean: 0, sigma: 0.5}, bounds: [-1, 1], group: xsec}
  dis_slope: {gaussian: {mean: 0, sigma: 0.2}, group: xsec}
  res_low_q2: {gaussian: {mean: 0, sigma: 0.2}, bounds: [-1, 1], group: xsec}
  removal_energy: {gaussian: {mean: 0, sigma: 0.006}, group: xsec}          # GeV

  energy_scale: {gaussian: {mean: 0, sigma: 0.02}, group: detector}
  pion_tagging: {gaussian: {mean: 0, sigma: 0.04}, group: detector}

correlations:
  - parameters: [flux_fhc, flux_rhc]
    correlation:
      - [1.0, 0.7, 0.4, 0.8, 0.6, 0.3]
      - [0.7, 1.0, 0.6, 0.6, 0.8, 0.5]
      - [0.4, 0.6, 1.0, 0.3, 0.5, 0.8]
      - [0.8, 0.6, 0.3, 1.0, 0.7, 0.4]
      - [0.6, 0.8, 0.5, 0.7, 1.0, 0.6]
      - [0.3, 0.5, 0.8, 0.4, 0.6, 1.0]

modes: {CCQE: 1, MEC: 2, RES: 3, DIS: 4, NC: 5}

samples:
  near_fhc: &near
    events: {reader: ../samples/t2k_like.py:simulate, options: {detector: near, beam: fhc, lepton: mu, events: 20000}, simulated_exposure: 1e21}
    weight: mc_weight
    exposure: 1.15e21                                                       # protons on target
    bins:
      - {variable: lepton_energy, edges: [0.1, 0.3, 0.4, 0.5, 0.6, 0.8, 1.2, 5]}
      - {variable: cos_lepton, edges: [-1, 0.3, 0.7, 0.9, 1]}
    oscillation: none
    data: {asimov: nominal}
    statistic: barlow_beeston
  near_rhc:
    <<: *near
    events: {reader: ../samples/t2k_like.py:simulate, options: {detector: near, beam: rhc, lepton: mu, events: 10000}, simulated_exposure: 1e21}
    exposure: 0.83e21

  far_fhc_numu: &far
    events: {reader: ../samples/t2k_like.py:simulate, options: {detector: far, beam: fhc, lepton: mu, events: 10000}, simulated_exposure: 1e21}
    weight: mc_weight
    exposure: 1.97e21
    columns:
      reco_energy: lepton_energy / (1 - lepton_energy * (1 - cos_lepton) / 0.939)
    select: pion_score < 0.5
    bins:
      - {variable: reco_energy, edges: [0.2, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 2, 3]}
    oscillation: {baseline_km: 295, density_g_cm3: 2.6, grid: {log: [0.2, 10, 400]}}
    data: {asimov: nominal}
  far_rhc_numu:
    <<: *far
    events: {reader: ../samples/t2k_like.py:simulate, options: {detector: far, beam: rhc, lepton: mu, events: 6000}, simulated_exposure: 1e21}
    exposure: 1.63e21
  far_fhc_nue: &nue
    <<: *far
    events: {reader: ../samples/t2k_like.py:simulate, options: {detector: far, beam: fhc, lepton: e, events: 6000}, simulated_exposure: 1e21}
    bins:
      - {variable: reco_energy, edges: [0.1, 0.4, 0.5, 0.6, 0.7, 0.8, 1.25]}
  far_fhc_nue_pion:                                                         # the same events, on the other side of the cut
    <<: *nue
    select: pion_score >= 0.5
    bins:
      - {variable: reco_energy, edges: [0.1, 0.3, 0.45, 0.6, 1.25]}
  far_rhc_nue:
    <<: *nue
    events: {reader: ../samples/t2k_like.py:simulate, options: {detector: far, beam: rhc, lepton: e, events: 4000}, simulated_exposure: 1e21}
    exposure: 1.63e21

systematics:
  - {norm: flux_fhc, samples: "*_fhc*", bins: {variable: true_energy, edges: [0, 0.5, 0.8, 10]}}
  - {norm: flux_rhc, samples: "*_rhc*", bins: {variable: true_energy, edges: [0, 0.5, 0.8, 10]}}
  - {norm: mec_norm, where: mode == MEC}
  - {norm: res_norm, where: mode == RES}
  - {norm: nc_norm, where: mode == NC}
  - {norm: nue_norm, where: abs(flavour_to) == 12}
  - {response: axial_mass, where: mode == CCQE, knots: [-3, -1, 0, 1, 3], column: axial_mass_weights, interpolation: monotonic}
  - response: mec_shape
    where: mode == MEC
    knots: [-1, 0, 1]
    interpolation: cubic
    bins: {variable: q2, edges: [0, 0.1, 0.3, .inf]}
    values: [[0.6, 1, 1.5], [1, 1, 0.95], [1.4, 1, 0.7]]
  - {weight: dis_slope, where: mode == DIS, by: (true_energy / 2) ** dis_slope}
  - {weight: res_low_q2, where: mode == RES, function: ../samples/t2k_like.py:low_q2_suppression}
  - {shift: removal_energy, samples: far_*, where: mode == CCQE, variable: lepton_energy, by: -removal_energy}
  - {shift: energy_scale, samples: far_*, variable: lepton_energy, by: energy_scale * lepton_energy}
  - {shift: pion_tagging, samples: far_*, variable: pion_score, by: pion_tagging}

measurements:
  reactor: {of: 4 * sin2_theta13 * (1 - sin2_theta13), gaussian: {mean: 0.0861, sigma: 0.0024}}

derived:
  sin_delta: sin(delta_cp)

sampler: {chains: 4, target_ess: 1000, seed: 1}
