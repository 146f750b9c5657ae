"""Fits and studies as jobs of SLURM, of HTCondor or of this machine."""
