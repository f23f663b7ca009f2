# shellcheck shell=bash
# Runs a bash task in the user's own image, which may have no Python. It reports as protocol.py says,
# with the output in base64. It needs cp, rm, mktemp, wc, base64, tr, sleep and sha256sum.
set -e
report=/dev/termination-log
scratch=$(mktemp -d)
if [[ -n ${DAGWRIGHT_JOB_FILE:-} ]]; then cp "$DAGWRIGHT_JOB_FILE" "$scratch/script"; else printf %s "$DAGWRIGHT_JOB" >"$scratch/script"; fi
unset DAGWRIGHT_JOB DAGWRIGHT_JOB_FILE
# A sensor is told for how long to go on, the waits between its checks, and the exit codes that end them.
IFS=/ read -r stay waits last_codes <<<"${DAGWRIGHT_SENSOR:-}"
unset DAGWRIGHT_SENSOR
files=${DAGWRIGHT_FILES:-}

interrupted=
trap 'interrupted=1; kill -TERM -1 2>/dev/null || true' TERM
checks=0
temporary=(/tmp/* /tmp/.[!.]*)
for pause in $waits ""; do
  export DAGWRIGHT_FILES=$scratch/files${checks#0} DAGWRIGHT_OUTPUT=$scratch/output${checks#0}
  mkdir "$DAGWRIGHT_FILES"
  if [[ $files ]]; then cp -RL "$files"/* "$files"/.[!.]* "$DAGWRIGHT_FILES" 2>/dev/null || true; fi
  chmod -R u+w "$DAGWRIGHT_FILES"
  cd "$DAGWRIGHT_FILES"
  bash -e "$scratch/script" &
  child=$! code=0 checks=$((checks + 1))
  wait "$child" || code=$?
  if [[ $interrupted || ! $pause || " 0 137 $last_codes " == *" $code "* ]] || ((SECONDS + pause > stay)); then break; fi
  bash -O extglob -n "$scratch/script" 2>/dev/null || break
  [[ $$ != 1 ]] || kill -KILL -1 2>/dev/null || true
  for left in /tmp/* /tmp/.[!.]*; do
    [[ " ${temporary[*]} " == *" $left "* || $(</proc/mounts) == *" /tmp "* ]] || rm -rf "$left" || break 2
  done
  echo "not yet: exit code $code; checking again in $pause s"
  sleep "$pause" &
  wait $! || true
  [[ ! $interrupted ]] || break
done
if [[ $interrupted ]]; then
  wait "$child" || true
  echo "{\"interrupted\":true,\"checks\":$checks}" >$report
  exit 143
fi
if [[ $code == 0 && ! -s $DAGWRIGHT_OUTPUT ]]; then
  echo '{"complete":true}' >$report
elif [[ $code == 0 ]]; then
  size=$(($(wc -c <"$DAGWRIGHT_OUTPUT")))
  if ((size > 1048576)); then
    echo "{\"oversize\":$size}" >$report
    exit 1
  fi
  output=$(base64 <"$DAGWRIGHT_OUTPUT" | tr -d '\n')
  hash=$(printf %s "$output" | sha256sum)
  ((${#output} < 600)) || printf '\n::dagwright-output::%s\n' "$output"
  printf '{"complete":true,"base64":true,"sha256":"%s"}\n%s' "${hash%% *}" "${output:0:3900}" >$report
  # The log has the only whole copy, and containerd can drop what it has not read when a container exits.
  ((${#output} <= 3900)) || sleep 1
elif [[ $code == 2 ]] && ! bash -O extglob -n "$scratch/script" 2>/dev/null; then
  printf '{"final":true}\nbash cannot parse the script; the log has the line' >$report
elif ((checks > 1)); then
  printf '{"checks":%s}\nexit code %s' "$checks" "$code" >$report
fi
exit "$code"
