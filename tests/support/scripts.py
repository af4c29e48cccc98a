import shlex
import sys

# How installers begin a script, since a `#!` line can't hold a path with a space.
PYTHON_HEADER = f"#!/bin/sh\n'''exec' {shlex.quote(sys.executable)} \"$0\" \"$@\"\n' '''\n"
