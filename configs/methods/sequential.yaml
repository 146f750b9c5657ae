# Two experiments that see one signal fraction. The problem is invented. See docs/methods/sequential.md.
parameters:
  ax: {value: 0.3, bounds: [0, 1]}                # the signal's share of X's events
  k: {fixed_at: 8}                                # theory M1; M2 has k = 2.5 and q = 2
  q: {fixed_at: 0.6}

derived:
  ay: q * ax / (1 - ax + q * ax)

unbinned:
  X: &experiment
    events: sequential-events.csv
    select: experiment == "X"
    range: {u: [0, 1]}
    columns: {signal: k * exp(-k * u) / (1 - exp(-k))}
    density: ax * signal + 1 - ax
  Y:
    <<: *experiment
    select: experiment == "Y"
    density: ay * signal + 1 - ay

sampler: {chains: 4, target_ess: 5000, seed: 1}
