"""Tokens, fitting, calibration and the linear scorer. No files, sockets or SQL."""
