# This machine. Launches run one after another, whatever the number of cores.
cores: 1
