#!/bin/bash
# Trains on two network namespaces as two hosts. Needs root and iproute2. Takes the flags of `stepwell train`.
set -euo pipefail
trap 'ip netns del stepwell0; ip netns del stepwell1' EXIT
ip netns add stepwell0
ip netns add stepwell1
ip link add link0 netns stepwell0 type veth peer name link1 netns stepwell1
jobs=()
for host in 0 1; do
  ip -n "stepwell$host" address add "10.77.0.$((host + 1))/24" dev "link$host"
  ip -n "stepwell$host" link set "link$host" up
  ip -n "stepwell$host" link set lo up
done
for host in 0 1; do
  # The namespaces reach nothing but each other, so the model must have been downloaded.
  GLOO_SOCKET_IFNAME="link$host" HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 ip netns exec "stepwell$host" \
    torchrun --nnodes 2 --node-rank "$host" --master-addr 10.77.0.1 --master-port 29500 -m stepwell train "$@" &
  jobs+=($!)
done
for job in "${jobs[@]}"; do wait "$job"; done
