#!/bin/bash
# A stand-in for the muster command, in the account of aws.sh.
set -euo pipefail

# MUSTER_TABLE would win over the stack's output.
case ${MUSTER_TABLE:-}$* in
    --version) ;;
    '--stack controller status --all --json')
        phase=cleaned_up
        [ "${QUIRK:-}" != not-cleaned-up ] || phase=released
        echo '{"instances": [{"instance": "i-c1", "phase": "cleaned_up"}, {"instance": "i-c2", "phase": "'$phase'"}]}'
        ;;
    '--stack controller explain i-c'[12]' --json')
        cause=empty
        [ "${QUIRK:-}" != overdue ] || cause=overdue
        echo '{"left": null, "timeline": [{"phase": "drained", "cause": {"code": "'$cause'", "text": "'$cause'"}}]}'
        ;;
    '--stack controller doctor') [ "${QUIRK:-}" != unwell ] ;;
    *)
        echo "muster $*" >>"$WORLD/unknown"
        exit 2
        ;;
esac
