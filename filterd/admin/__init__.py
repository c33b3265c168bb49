"""Looking after an installation: demo, doctor, status, backup."""
