#!/bin/sh
# Builds Apache Otava in the folder given. It pins an older numpy than ours.
set -eu
uv venv --quiet --allow-existing --python 3.11 "$1"
uv pip install --quiet --python "$1" apache-otava==0.8.0
