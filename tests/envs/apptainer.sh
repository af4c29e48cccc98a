#!/bin/sh
# apptainer.sh DIR: installs Apptainer from conda-forge in DIR.
set -eu
micromamba create --yes --quiet --prefix "$1" --channel conda-forge apptainer=1.4.5
