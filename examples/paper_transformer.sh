#!/usr/bin/env bash
# usage: paper_transformer.sh CORPUS RUN [fairseq-train options]
# The Transformer settings of Huang et al. (2021): 80,000 updates, counting both tasks.
source "$(dirname "$0")/common.sh"
need 2 "$@"

train "$1" "$2" --arch emmt_transformer \
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1 \
    --optimizer adam --adam-betas '(0.9, 0.98)' --adam-eps 1e-9 --max-tokens 2000 \
    --lr 0.0014 --lr-scheduler inverse_sqrt --warmup-updates 4000 --max-update 80000 "${@:3}"
score_test_sets "$1" "$2" --beam 4
