"""Other simulators, as environments that observe under the keys of their data sets."""
