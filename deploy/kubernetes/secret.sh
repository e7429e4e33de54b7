#!/usr/bin/env bash
# Prints a Secret with a new TLS key, as Dask's settings, and a new secret for the dashboard.
# Kubernetes deletes it with the Job that owns it.
#
#     secret.sh JOB_NAME JOB_UID
set -euo pipefail

key=$(openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256)
certificate=$(openssl req -new -x509 -days 365 -subj /CN=knndist -key /dev/stdin < <(echo "$key"))

setting() { echo "  DASK_DISTRIBUTED__COMM__$1: $(echo "$2" | openssl base64 -A)"; }

cat <<END
apiVersion: v1
kind: Secret
metadata:
  name: $1-tls
  ownerReferences:
    - {apiVersion: batch/v1, kind: Job, name: $1, uid: "$2"}
immutable: true
data:
END
setting TLS__CA_FILE "$certificate"
for role in SCHEDULER WORKER CLIENT; do
    setting "TLS__${role}__CERT" "$certificate"
    setting "TLS__${role}__KEY" "$key"
done
setting REQUIRE_ENCRYPTION True
echo "  KNNDIST_DASHBOARD_SECRET: $(printf %s "$(openssl rand -hex 16)" | openssl base64 -A)"
