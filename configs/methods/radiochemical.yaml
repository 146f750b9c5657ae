# Runs of a radiochemical detector that share one signal. The data are simulated. See docs/methods/physical-region.md.
parameters:                       # rates per day
  a: {value: 0.25, bounds: [0, 3]}                # the signal, when counting begins
  b_1: &background {value: 0.05, bounds: [0, 0.5], group: background}
  b_2: *background
  b_3: *background
  b_4: *background
  b_5: *background
  b_6: *background
  b_7: *background

unbinned:
  decays:
    events: radiochemical-events.csv
    windows: radiochemical-windows.csv
    range: {t_day: [start_day, end_day]}
    runs: run
    per_run: b
    select: run <= 7              # the background of run 8 is not constant
    rate: a * 2^(-t_day / 11.43) + b              # germanium-71

sampler: {chains: 4, target_ess: 5000, seed: 1}
