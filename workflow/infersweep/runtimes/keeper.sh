# Runs a command where a guardian can't be its ancestor: in a container, or as a Slurm task.
# It exits with the command's status, once all that the command started is gone.
#
# usage: sh keeper.sh TAG COMMAND...
# Its stdin brings "LINES SIGNAL GRACE DETACHES", that many lines of shell to run before the
# command, and later a line that means "stop". The end of stdin means that the caller has died.

# As a subreaper, which lasts through exec, we keep every orphan as a descendant. Without a Python
# to make us one, orphans are known by a variable that they inherit.
if [ "${INFERSWEEP_REAPER-}" != $$ ]; then
  for k_python in "${INFERSWEEP_PYTHON-}" python3 python; do
    "$k_python" -ISc 'import ctypes' </dev/null >/dev/null 2>&1 || continue
    export INFERSWEEP_REAPER=$$
    exec "$k_python" -ISc 'import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
for number in signal.SIGPIPE, signal.SIGXFSZ: signal.signal(number, signal.SIG_DFL)
os.execv("/bin/sh", ["sh"] + sys.argv[1:])' "$0" "$@"
  done
fi
unset INFERSWEEP_REAPER INFERSWEEP_PYTHON
k_mark=$$-$1 k_watcher='' k_stopping='' k_overdue='' k_setup=''
shift

inspect() {
  read -r k_stat <"/proc/$1/stat" || return
  set -- ${k_stat##*) }
  k_state=$1 k_group=$3
}

collect() {
  for k_pid; do
    case " $k_watcher $k_members " in *" $k_pid "*) continue ;; esac
    inspect "$k_pid" && [ "$k_state" != Z ] || continue
    [ "$k_pid" = $$ ] || k_members="$k_members $k_pid"
    for k_file in "/proc/$k_pid"/task/*/children; do
      k_children=''
      read -r k_children <"$k_file"
      collect $k_children
    done
  done
}

find_members() {
  k_members=''
  collect $$
  for k_found in $(grep -ls "INFERSWEEP_KEEPER=$k_mark" /proc/[0-9]*/environ); do
    k_found=${k_found#/proc/}
    collect "${k_found%/environ}"
  done
  [ -n "$k_members" ]
}

# send SIGNAL = | != : to the members inside our process group, or outside it.
send() {
  inspect $$
  k_own_group=$k_group
  for k_member in $k_members; do
    inspect "$k_member" && test "$k_group" "$2" "$k_own_group" && kill -s "$1" "$k_member"
  done
}

give_up_after() {
  sleep "$1"
  kill -s USR2 $$
  find_members && kill -s KILL $k_members
}

watch_stdin() {
  trap '' TERM HUP
  read -r k_watcher k_stat </proc/self/stat
  read -r k_line
  kill -s USR1 $$
  until find_members; do sleep 0.05; done
  send "$k_signal" =
  give_up_after "$k_grace" &
  while read -r k_line; do :; done
  give_up_after 1
}

# Narrows the visible GPUs to those at the given indices.
choose_gpus() {
  k_given=${HIP_VISIBLE_DEVICES-${CUDA_VISIBLE_DEVICES-$(seq -s , 0 63)}} k_chosen=''
  for k_index in ${k_given:+"$@"}; do
    k_gpu=$(echo "$k_given," | cut -d , -f $((k_index + 1)))
    if [ -z "$k_gpu" ]; then
      echo "This process needs $((k_index + 1)) GPUs on $SLURMD_NODENAME; the job has: $k_given" >&2
      echo "On a shared node, Slurm may give a step only some of them; set slurm.exclusive." >&2
      exit 1
    fi
    k_chosen=$k_chosen${k_chosen:+,}$k_gpu
  done
  export CUDA_VISIBLE_DEVICES="$k_chosen"
  [ -z "${HIP_VISIBLE_DEVICES+set}" ] || export HIP_VISIBLE_DEVICES="$k_chosen"
}

# In POSIX mode, bash lists its variables in a form that this shell reads.
read_bash_env() {
  [ -n "${BASH_ENV-}" ] && command -v bash >/dev/null || return 0
  eval "$(bash --norc -c 'set -o posix; export -p >&3' 3>&1 >&2)"
}

# The kernel would silently leave out the CPUs that we may not use.
require_cpus() {
  taskset -c "$k_cpus" grep -qx "Cpus_allowed_list:.$k_cpus" /proc/self/status && return
  echo "This process can't be pinned to CPUs $k_cpus: it may not use them all. Change \`cpus\`." >&2
  exit 1
}

read -r k_lines k_signal k_grace k_detaches || exit 1
while [ $((k_lines -= 1)) -ge 0 ]; do
  IFS='' read -r k_line || exit 1
  k_setup="$k_setup$k_line
"
done

trap : TERM INT HUP # Slurm signals the command too, and we must outlast it
trap k_stopping=yes USR1
trap k_overdue=yes USR2
exec 9<&0 </dev/null
watch_stdin <&9 >/dev/null 2>&1 &
k_watcher=$!
exec 9<&-

# In the foreground, since a shell makes its background jobs ignore SIGINT.
(
  k_cpus=''
  ulimit -n "$(ulimit -Hn)" 2>/dev/null
  eval "$k_setup"
  export INFERSWEEP_KEEPER="$k_mark"
  if [ "$1" = python ] && ! command -v python >/dev/null; then
    shift
    set -- python3 "$@"
  fi
  [ -z "$k_cpus" ] || { require_cpus && set -- taskset -c "$k_cpus" "$@"; }
  exec "$@"
)
k_status=$?
exec 2>/dev/null

if [ "$k_detaches" = yes ] && [ $k_status = 0 ]; then
  while [ -z "$k_stopping" ] && find_members; do
    set -- $k_members
    while [ -z "$k_stopping" ] && inspect "$1" && [ "$k_state" != Z ]; do sleep 0.5; done
  done
fi
if find_members; then
  send "$k_signal" !=
  [ -n "$k_stopping" ] || send "$k_signal" =
  k_ticks=0
  while [ -z "$k_overdue" ] && find_members; do
    sleep 0.1
    [ -n "$k_stopping" ] || [ $((k_ticks += 1)) -lt 10 ] || break
  done
fi
k_last=$k_watcher k_watcher=''
while find_members; do
  kill -s KILL $k_members
  sleep 0.01
done
[ -e /proc/$$/task/$$/children ] || kill -s KILL $k_last
# A rank that fails makes Slurm kill the others, which may still be using their grace.
[ -z "$k_stopping" ] || [ "${SLURM_STEP_NUM_TASKS-1}" = 1 ] || k_status=0
exit $k_status
