"""The serving processes: start-up, workers, signals, systemd notices."""
