# Snakemake applies this on top of any --profile, so nothing about a site belongs here.
nolock: true  # infersweep's own lock needs no --unlock after a kill
keep-going: true
ignore-incomplete: true
drop-metadata: true
scheduler: greedy
