#!/bin/sh
# Unpacks Debian 13's Slurm 24.11 into the folder $1, with all that it needs. It installs nothing.
set -eu
apt=$1.apt
mkdir -p "$1" "$apt/lists/partial" "$apt/archives/partial" "$apt/none"
: >"$apt/status"
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$apt/sources.list"
private() {
    apt-get -qq -o Dir::State::Lists="$apt/lists" -o Dir::State::status="$apt/status" -o Dir::Cache="$apt" \
        -o Dir::Etc::SourceList="$apt/sources.list" -o Dir::Etc::SourceParts="$apt/none" \
        -o APT::Sandbox::User=root -o Acquire::Languages=none "$@"
}
private update
private install --download-only --no-install-recommends -y slurmctld slurmd slurm-client munge libpmix-dev
for package in "$apt"/archives/*.deb; do dpkg-deb --extract "$package" "$1"; done
# The packages leave these names to update-alternatives.
for daemon in slurmctld slurmd slurmstepd; do ln -sfn "$daemon-wlm" "$1/usr/sbin/$daemon"; done
ln -sfn usr/bin "$1/bin"
rm -rf "$apt"
