# The end point of tritium's spectrum, with m² ≥ 0. The data are simulated. See docs/methods/physical-region.md.
parameters:
  m2: {value: 1, bounds: [0, 100]}                # eV²
  dE0: {value: 0, bounds: [-5, 5]}                # eV, from the nominal end point
  A: {value: 2, bounds: [0, 10]}
  b: {value: 10, bounds: [0, 50]}                 # per eV

derived:
  m: sqrt(m2)

samples:
  spectrum:                       # one "event" for each bin, which its exact integral weighs
    events: tritium-spectrum.csv
    weight: 1
    columns:                      # ε² - m² at the two edges; ε is clipped before it is squared
      low: max(max(dE0 - E_low_eV, 0)^2 - m2, 0)
      high: max(max(dE0 - E_high_eV, 0)^2 - m2, 0)
    bins: {variable: E_low_eV, edges: {linear: [-40, 10, 25]}}
    oscillation: none
    data: {events: tritium-spectrum.csv, weight: counts}

systematics:
  - {weight: A, by: A * (low^1.5 - high^1.5) / 3 + b * (E_high_eV - E_low_eV)}

sampler: {chains: 4, target_ess: 5000, seed: 1}
