#!/usr/bin/env bash
# Checks the container and both ways of using SLURM on one Debian machine, as root, with no Docker engine.
#
#   docker/check.sh SCRATCH [image] [container] [slurm]
#
# image needs buildah, debootstrap, apptainer and micromamba; container runs the image that it built.
# slurm needs slurmctld, slurmd, slurm-client and munge, and sparsebrain on the PATH.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
mkdir -p "${1:?usage: check.sh SCRATCH [image] [container] [slurm]}"
cd "$1"
shift

# Debian with Python 3.14, in place of the Dockerfile's base image.
build_base() {
    local mirror container
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)
    debootstrap --variant=minbase --include=ca-certificates bookworm rootfs "$mirror" >debootstrap.log
    micromamba create --quiet --yes --prefix "$PWD/python" --relocate-prefix /opt/python --channel conda-forge python=3.14
    cp -a python rootfs/opt/python
    ln -s /opt/python/bin/python3.14 rootfs/usr/local/bin/python3.14
    cp /etc/ssl/certs/ca-certificates.crt rootfs/opt/host.crt
    container=$(buildah from scratch)
    buildah add --quiet "$container" rootfs /
    buildah config --env PIP_CERT=/opt/host.crt --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --quiet --rm "$container" localhost/sparsebrain-base
}

image() {
    export STORAGE_DRIVER=vfs BUILDAH_ISOLATION=chroot
    buildah inspect --type image localhost/sparsebrain-base &>/dev/null || build_base
    buildah bud --pull-never --build-arg BASE=localhost/sparsebrain-base -t sparsebrain -f "$here/Dockerfile" "$here/.." >build.log
    rm -f image.tar
    buildah push --quiet sparsebrain docker-archive:image.tar
    apptainer --quiet build --force --mksquashfs-args '-comp zstd -Xcompression-level 1' sparsebrain.sif docker-archive:image.tar
}

container() {
    local flags=(--no-privs --no-eval --cleanenv --no-home)
    rm -rf contained
    mkdir -p contained/bids contained/derivatives
    apptainer exec "${flags[@]}" --env XDG_CACHE_HOME=/tmp -B contained:/demo sparsebrain.sif python -c \
        'import pathlib, sparsebrain.bids_app.simulated as s; s.simulate_study(pathlib.Path("/demo/bids"))'
    apptainer exec "${flags[@]}" -B contained/bids:/demo/bids:ro -B contained/derivatives:/demo/derivatives \
        sparsebrain.sif sparsebrain-demo /demo
    apptainer run "${flags[@]}" -B contained:/demo sparsebrain.sif /demo/bids /demo/derivatives group
    test -s contained/derivatives/group.html
    echo "PASS: the image runs the demo on read-only input"
}

start_slurm() {
    local host
    host=$(hostname -s)
    state=$(mktemp -d)
    chmod 755 "$state"
    export SLURM_CONF=$state/slurm.conf LOGNAME=root
    cat >"$SLURM_CONF" <<END
ClusterName=check
SlurmctldHost=$host(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$state/munge.sock
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0,sched_interval=1
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=only Nodes=ALL Default=YES
END
    trap 'kill $(cat "$state"/*.pid)' EXIT
    mungekey --create --keyfile "$state/munge.key"
    munged --key-file="$state/munge.key" --socket="$state/munge.sock" --pid-file="$state/munged.pid" \
        --log-file="$state/munged.log" --seed-file="$state/munged.seed"
    slurmctld
    slurmd
}

same_as_local() { # OUT PATHS...
    local out=$1 path
    shift
    for path; do diff --recursive "local/$path" "$out/$path"; done
    echo "PASS: $out gives the local run's bytes"
}

slurm() {
    local options=(--synthesize T1w:T2w --register T1w --preset quick --config "$PWD/short.toml" --segmenter builtin)
    rm -rf study local array plugin
    printf '[synthesis]\nsteps = 100\n[registration]\ntemplate_rounds = 1\n' >short.toml
    python -c 'import pathlib, sparsebrain.bids_app.simulated as s
s.simulate_study(pathlib.Path("study"), {"01": ["T1w", "T2w"], "02": ["T1w"]}, voxel_mm=4)'
    for level in train participant group; do sparsebrain study local "$level" "${options[@]}"; done

    start_slurm
    CPUS=1 MEMORY=2G "$here/slurm.sh" study array "${options[@]}"
    while [[ -n $(squeue --noheader) ]]; do sleep 2; done
    same_as_local array models sub-01 sub-02 tpl-study group_metrics.tsv

    printf 'plugin: SLURM\nplugin_args:\n  sbatch_args: --cpus-per-task=1\n' >plugin.yml
    for level in train participant group; do sparsebrain study plugin "$level" "${options[@]}" --use-plugin plugin.yml; done
    same_as_local plugin models sub-01 sub-02 tpl-study group_metrics.tsv
}

(($#)) || set -- image container slurm
for check; do
    case $check in
        image | container | slurm) "$check" ;;
        *) echo "unknown check: $check" >&2 && exit 2 ;;
    esac
done
