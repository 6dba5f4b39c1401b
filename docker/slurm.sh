#!/usr/bin/env bash
# Submits train, unless --models is given; then a participant job for each subject, then group.
#
#   docker/slurm.sh BIDS OUT [options for every level]
#
# IMAGE names an Apptainer image; without it, sparsebrain must be on the PATH.
# CPUS, MEMORY and GPUS size each job. Choose an account, partition or time limit with sbatch's own
# variables, such as SBATCH_ACCOUNT, SBATCH_PARTITION and SBATCH_TIMELIMIT.
set -euo pipefail

bids=$(realpath "${1:?usage: slurm.sh BIDS OUT [options]}")
mkdir -p "${2:?usage: slurm.sh BIDS OUT [options]}/logs/slurm"
out=$(realpath "$2")
shift 2
cpus=${CPUS:-4}
memory=${MEMORY:-8G}

program=(sparsebrain)
resources=(--cpus-per-task "$cpus" --mem "$memory")
if [[ -n ${GPUS:-} ]]; then resources+=(--gpus "$GPUS"); fi
if [[ -n ${IMAGE:-} ]]; then
    program=(apptainer run --no-eval --cleanenv --no-home -B "$bids:$bids:ro" -B "$out" -B "$PWD" --pwd "$PWD")
    for word in "$@"; do # Settings, models and masks may lie anywhere.
        if [[ -e ${word#*=} ]]; then program+=(-B "$(realpath "${word#*=}")"); fi
    done
    if [[ -d ${TEMPLATEFLOW_HOME:-} ]]; then
        program+=(-B "$TEMPLATEFLOW_HOME" --env "TEMPLATEFLOW_HOME=$TEMPLATEFLOW_HOME")
    fi
    if [[ -n ${GPUS:-} || " $* " =~ --device[\ =]cuda ]]; then program+=(--nv); fi
    program+=("$(realpath "$IMAGE")")
fi
# --cleanenv hides SLURM's variables, so the cores and the memory are passed on.
options=(--nprocs "$cpus" --mem "$memory" "$@")

subjects=()
for folder in "$bids"/sub-*/; do subjects+=("$(basename "$folder")"); done

submit() { # LEVEL SBATCH_OPTIONS...
    local level=$1
    shift
    {
        echo '#!/usr/bin/env bash'
        declare -p subjects
        printf '%q ' exec "${program[@]}" "$bids" "$out" "$level" "${options[@]}"
        if [[ $level == participant ]]; then echo '--participant-label "${subjects[SLURM_ARRAY_TASK_ID]}"'; fi
    } | sbatch --parsable --job-name "sparsebrain-$level" "${resources[@]}" \
        --chdir "$PWD" --output "${out//%/%%}/logs/slurm/slurm-%j.out" "$@" | cut -d ';' -f 1
}

# afterany, since one bad scan gives a job a non-zero code and must not hold up the rest.
after=()
if [[ ! " $* " =~ \ --models[\ =] ]]; then
    train=$(submit train)
    after=(--dependency "afterany:$train")
fi
array=$(submit participant "${after[@]}" --array "0-$((${#subjects[@]} - 1))")
group=$(submit group --dependency "afterany:$array")
echo "Submitted ${train:+train ($train), }${#subjects[@]} participants ($array) and group ($group)"
