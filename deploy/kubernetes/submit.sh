#!/usr/bin/env bash
# Submits the Job and its cluster to kubectl's current namespace.
#
#     submit.sh [MANIFEST]
set -euo pipefail
here=$(dirname "$0")

created=$(kubectl create --filename "${1:-$here/job.yaml}" \
    --output 'jsonpath={.kind} {.metadata.name} {.metadata.uid}{"\n"}')
read -r _ name uid < <(grep '^Job ' <<<"$created") || {
    echo "The manifest has no Job. Start from $here/job.yaml." >&2
    exit 2
}

# The Job owns the cluster, so Kubernetes deletes the two together.
owner="{apiVersion: batch/v1, kind: Job, name: $name, uid: '$uid'}"
kubectl patch daskcluster "$name" --type merge --patch "metadata: {ownerReferences: [$owner]}"

# No pod starts before this Secret exists.
"$here/secret.sh" "$name" "$uid" | kubectl create --filename -

echo "Log:       kubectl logs --follow job/$name"
echo "Dashboard: kubectl port-forward deployment/$name-scheduler 8787, then http://127.0.0.1:8787/SECRET/status"
echo "SECRET:    kubectl get secret $name-tls --template '{{.data.KNNDIST_DASHBOARD_SECRET | base64decode}}'"
