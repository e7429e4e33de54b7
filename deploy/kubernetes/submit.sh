#!/usr/bin/env bash
# Submits a DaskJob to kubectl's current namespace. Its pods wait until their keys are there.
#
#     submit.sh [MANIFEST]
set -euo pipefail
here=$(dirname "$0")

created=$(kubectl create --filename "${1:-$here/daskjob.yaml}" \
    --output 'jsonpath={.metadata.name} {.metadata.uid}')
read -r name uid <<<"$created"
"$here/secret.sh" "$name" "$uid" | kubectl create --filename -

echo "Log:       kubectl logs --follow $name-runner"
echo "Dashboard: kubectl port-forward deployment/$name-scheduler 8787, then http://127.0.0.1:8787/SECRET/status"
echo "SECRET:    kubectl get secret $name-tls --template '{{.data.KNNDIST_DASHBOARD_SECRET | base64decode}}'"
