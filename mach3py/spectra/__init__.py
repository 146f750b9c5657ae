"""From events to binned spectra, and back again for gradients."""
