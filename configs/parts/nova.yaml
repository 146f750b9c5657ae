# NOvA 2020: real data, with an approximate model. The uncertainties are chosen here, and are not NOvA's.
# The oscillation parameters are declared by the including file.
parameters:
  nova_energy_scale: {gaussian: {mean: 0, sigma: 0.01}, bounds: [-0.1, 0.1], group: nova}
  nova_numu_norm: {gaussian: {mean: 1, sigma: 0.05}, bounds: [0, .inf], group: nova}
  nova_nue_signal: {gaussian: {mean: 1, sigma: 0.05}, bounds: [0, .inf], group: nova}
  nova_nue_background: {gaussian: {mean: 1, sigma: 0.05}, bounds: [0, .inf], group: nova}

samples:
  nova_fhc_numu:
    events: {reader: ../../samples/nova.py:predicted, options: &fhc_numu {folder: DATA, beam: fhc, flavour: numu}}
    data: {events: {reader: ../../samples/nova.py:observed, options: *fhc_numu}, weight: count}
    bins: {variable: bin, edges: {linear: [0, 76, 76]}}
    weight: weight
    oscillation: &path    # scaling the energy is the same as scaling the density up and the baseline down
      baseline_km: 810 / (1 + nova_energy_scale)
      density_g_cm3: 2.84 * (1 + nova_energy_scale)
      where: mode == 'signal'
  nova_rhc_numu:
    events: {reader: ../../samples/nova.py:predicted, options: &rhc_numu {folder: DATA, beam: rhc, flavour: numu}}
    data: {events: {reader: ../../samples/nova.py:observed, options: *rhc_numu}, weight: count}
    bins: {variable: bin, edges: {linear: [0, 76, 76]}}
    weight: weight
    oscillation: *path
  nova_fhc_nue:
    events: {reader: ../../samples/nova.py:predicted, options: &fhc_nue {folder: DATA, beam: fhc, flavour: nue}}
    data: {events: {reader: ../../samples/nova.py:observed, options: *fhc_nue}, weight: count}
    bins: {variable: bin, edges: {linear: [0, 13, 13]}}
    weight: weight
    oscillation: *path
  nova_rhc_nue:
    events: {reader: ../../samples/nova.py:predicted, options: &rhc_nue {folder: DATA, beam: rhc, flavour: nue}}
    data: {events: {reader: ../../samples/nova.py:observed, options: *rhc_nue}, weight: count}
    bins: {variable: bin, edges: {linear: [0, 13, 13]}}
    weight: weight
    oscillation: *path

systematics:
  - {norm: nova_numu_norm, samples: nova_*_numu, where: mode != 'cosmic'}
  - {norm: nova_nue_signal, samples: nova_*_nue, where: mode == 'signal'}
  - {norm: nova_nue_background, samples: nova_*_nue, where: mode == 'beam'}
