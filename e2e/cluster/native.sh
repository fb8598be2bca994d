#!/usr/bin/env bash
# A real Kubernetes cluster with no Docker engine and no image registry.
# It lives in private net, mount, pid, uts and cgroup namespaces with no route out,
# changes no setting of the host, and dies with its first process. Needs root and cgroup v1.
#
#   native.sh up DIR | second-node DIR | in DIR COMMAND... | down DIR
#
# K8S: a conda-forge prefix with kubernetes-server kubernetes-node kubernetes-client etcd coredns.
# Debian: containerd runc containernetworking-plugins iptables conntrack busybox-static buildah.
set -euo pipefail
verb=$1 dir=$(realpath -m "$2"); shift 2
export K8S=${K8S:?set K8S to the conda prefix}
export PATH=/usr/sbin:/usr/bin:/sbin:/bin:$K8S/bin KUBECONFIG=$dir/admin.conf
export CONTAINERD_ADDRESS=$dir/node1/containerd.sock CONTAINERD_NAMESPACE=k8s.io
node1_ip=10.244.0.1 node2_ip=10.244.0.250
namespaces=(--mount --pid --uts --ipc --cgroup)

retry() { for _ in $(seq 300); do "$@" >/dev/null 2>&1 && return; sleep 0.2; done; echo "timed out: $*" >&2; exit 1; }
start() { "$@" >"$dir/log/$(hostname)-$1.log" 2>&1 & }
reap_forever() { while :; do wait -n || sleep 1; done; }

# The cluster's first process, or a failure if the recorded id now belongs to something else.
first_pid() {
  local pid; pid=$(pgrep -P "$(cat "$dir/pid")") && grep -qzxF "$dir" "/proc/$pid/cmdline" && echo "$pid"
}

# A cgroup of the cluster's own below the caller's, in each v1 hierarchy.
own_cgroups() {
  local name; name=cluster-$(md5sum <<<"$dir" | cut -c1-8)
  awk -F: -v n="$name" '$1 != 0 {sub(/^name=/, "", $2); print "/sys/fs/cgroup/" $2 $3 "/" n}' /proc/self/cgroup
}

enter_cgroups() {  # one a line on standard input
  while read -r group; do
    mkdir -p "$group"
    if [[ -e $group/cpuset.cpus ]]; then for f in cpus mems; do cat "$group/../cpuset.$f" >"$group/cpuset.$f"; done; fi
    echo $$ >"$group/cgroup.procs"
  done
}

isolate() {  # node name
  hostname "$1"
  mount -t tmpfs tmpfs /run
  for d in /var/lib/kubelet /var/lib/cni /var/log/pods /var/log/containers; do
    mkdir -p "$d" "$dir/$1$d"; mount --bind "$dir/$1$d" "$d"
  done
  # Mounted again inside the cgroup namespace, so pods stay under the caller's own limits.
  local v1; v1=$(awk '$3=="cgroup"{sub(/^rw,(relatime,)?/,"",$4); print $2, $4}' /proc/mounts | sort -u)
  umount -R /sys/fs/cgroup; mount -t sysfs sysfs /sys; mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r at options; do mkdir "$at"; mount -t cgroup -o "$options" cgroup "$at"; done <<<"$v1"
  # The kubelet sets these host-wide; it gets private copies that already hold its values.
  for kv in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    echo "${kv#*=}" >"/run/sysctl${kv//\//-}"; mount --bind "/run/sysctl${kv//\//-}" "/proc/sys/${kv%=*}"
  done
  mount --make-rshared /
  ip link set lo up
}

control_plane() {
  local p=$dir/pki common=(--cert-dir "$dir/pki" --apiserver-advertise-address "$node1_ip" --kubernetes-version "$(kubeadm version -o short)")
  kubeadm init phase certs all "${common[@]}" >"$dir/log/kubeadm.log" 2>&1
  kubeadm init phase kubeconfig super-admin "${common[@]}" --kubeconfig-dir "$dir" >>"$dir/log/kubeadm.log" 2>&1
  mv "$dir/super-admin.conf" "$KUBECONFIG"
  start etcd --data-dir /run/etcd
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $node1_ip \
    --service-cluster-ip-range 10.96.0.0/16 --authorization-mode RBAC --client-ca-file "$p/ca.crt" \
    --tls-cert-file "$p/apiserver.crt" --tls-private-key-file "$p/apiserver.key" \
    --service-account-key-file "$p/sa.pub" --service-account-signing-key-file "$p/sa.key" \
    --service-account-issuer https://kubernetes.default.svc --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate "$p/apiserver-kubelet-client.crt" --kubelet-client-key "$p/apiserver-kubelet-client.key"
  retry kubectl get --raw /readyz
  start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --pvclaimbinder-sync-period 1s \
    --kube-api-qps 1000 --kube-api-burst 1000 \
    --service-account-private-key-file "$p/sa.key" --root-ca-file "$p/ca.crt"
  start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false
  printf '.:53 {\n bind %s\n kubernetes cluster.local {\n  kubeconfig %s kubernetes-super-admin@kubernetes\n }\n}\n' \
    $node1_ip "$KUBECONFIG" >"$dir/Corefile"
  start coredns -conf "$dir/Corefile"
}

node() {  # name, address, pod range
  local n=$dir/$1; mkdir -p "$n/cni"; CONTAINERD_ADDRESS=$n/containerd.sock
  cat >"$n/cni/10-pods.conflist" <<EOF
{"cniVersion":"0.4.0","name":"pods","plugins":[{"type":"bridge","bridge":"cni0","isDefaultGateway":true,
 "hairpinMode":true,"ipam":{"type":"host-local","subnet":"$3"}}]}
EOF
  cat >"$n/containerd.toml" <<EOF
version = 2
root = "$n/containerd"
grpc.address = "$CONTAINERD_ADDRESS"
[plugins."io.containerd.internal.v1.opt"]
path = "$n/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true  # the machine grants no CAP_SYS_RESOURCE
disable_apparmor = true
registry = { config_path = "$dir/certs.d" }  # a test may put its registry's certificate there
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$n/cni" }
EOF
  cat >"$n/kubelet.yaml" <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$CONTAINERD_ADDRESS
cgroupDriver: cgroupfs
featureGates: {KubeletInUserNamespace: true}  # tolerates the missing CAP_SYS_RESOURCE
authentication: {anonymous: {enabled: false}, webhook: {enabled: false}, x509: {clientCAFile: $dir/pki/ca.crt}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$node1_ip]
clusterDomain: cluster.local
resolvConf: ""
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
EOF
  start containerd --config "$n/containerd.toml"
  retry ctr version
  ctr images import "$dir/pause.tar" >/dev/null
  start kubelet --config "$n/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "$2"
  start kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0 --oom-score-adj 0
  retry kubectl wait --for=condition=Ready "node/$1" --timeout=1s
  retry kubectl get serviceaccount default
  touch "$n/ready"
}

pause_image() {
  local b=(buildah --root "$dir/buildah" --runroot "$dir/buildah-run" --storage-driver vfs) c
  c=$("${b[@]}" from scratch)
  "${b[@]}" copy -q "$c" /bin/busybox /bin/busybox
  "${b[@]}" config --entrypoint '["/bin/busybox","sh","-c","trap exit TERM; /bin/busybox sleep inf & wait"]' "$c" 2>/dev/null
  "${b[@]}" commit -q "$c" "docker-archive:$dir/pause.tar:localhost/pause:1" >/dev/null
}

case $verb in
  up)
    [[ ! -e $dir ]] || { echo "$dir exists: run 'down' first" >&2; exit 1; }
    mkdir -p "$dir/log"; own_cgroups >"$dir/cgroups"; pause_image
    setsid "$0" _unshare1 "$dir" </dev/null >"$dir/log/node1.log" 2>&1 &
    echo $! >"$dir/pid"
    retry test -e "$dir/node1/ready" ;;
  _unshare1)
    enter_cgroups <"$dir/cgroups"
    exec unshare --net "${namespaces[@]}" --mount-proc --kill-child "$0" _node1 "$dir" ;;
  _node1)
    isolate node1
    ip link add cni0 type bridge; ip addr add $node1_ip/24 dev cni0; ip link set cni0 up; ip route add default dev cni0
    control_plane; node node1 $node1_ip 10.244.0.0/24; reap_forever ;;
  second-node)  # nested in the first; `in DIR ip link set node2 down` cuts it off
    setsid "$0" in "$dir" "$0" _unshare2 "$dir" </dev/null >"$dir/log/node2.log" 2>&1 &
    retry test -e "$dir/node2/ready" ;;
  _unshare2)
    enter_cgroups < <(printf '%snode2\n' /sys/fs/cgroup/*/)
    ip netns add node2; ip link add node2 type veth peer name eth0 netns node2; ip link set node2 master cni0 up
    ip route add 10.244.2.0/24 via $node2_ip
    exec nsenter --net=/run/netns/node2 unshare "${namespaces[@]}" --mount-proc --kill-child "$0" _node2 "$dir" ;;
  _node2)
    isolate node2
    ip addr add $node2_ip/24 dev eth0; ip link set eth0 up; ip route add default via $node1_ip
    node node2 $node2_ip 10.244.2.0/24; reap_forever ;;
  in)
    pid=$(first_pid) || { echo "no cluster runs in $dir" >&2; exit 1; }
    exec nsenter --target "$pid" --net "${namespaces[@]}" --wd="$PWD" "$@" ;;
  down)
    [[ -e $dir/cgroups ]] || { echo "$dir holds no cluster" >&2; exit 1; }
    # The kernel ends the rest of a pid namespace with its first process.
    if pid=$(first_pid); then kill -9 "$pid"; retry test ! -e "/proc/$pid/ns/pid"; fi
    while read -r group; do
      [[ ! -d $group ]] || retry find "$group" -depth -type d -exec rmdir {} +
    done <"$dir/cgroups"
    rm -rf "$dir" ;;
  *) echo "usage: native.sh up DIR | second-node DIR | in DIR COMMAND... | down DIR" >&2; exit 2 ;;
esac
